#include <csignal>

#include "actors/cluster/transport/network.hpp"
#include "tests/cluster/workers.hpp"

namespace troupe::test {

TEST_CASE("A network frees the tasks that fall due while it stops", "[cluster]") {
  const auto token = std::make_shared<int>();
  for (int round = 0; round < 10; ++round) {
    const Runtime brief({.threads = 1});
    auto& network = RuntimeAccess::core(brief)->feature<actors::Network>();
    network.run([&] {
      for (int task = 0; task < 1000; ++task)
        network.post_after(std::chrono::microseconds(10 * task), [token] {});
    });
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("A worker keeps weights by their contents, under its cap", "[cluster]") {
  const Workers workers(1, {"--cache-limit=12000"});
  const auto bytes_sent_for = [&](const Graph& graph) {
    const std::uint64_t before = workers[0].counters().received_weight_bytes;
    runtime().compile(graph, {.workers = workers.addresses()});
    return workers[0].counters().received_weight_bytes - before;
  };
  CHECK(bytes_sent_for(adder(2)) == 8000);
  CHECK(bytes_sent_for(adder(2)) == 0);
  // It shares one weight with the last.
  CHECK(bytes_sent_for(adder(2, 2)) == 4000);
  CHECK(bytes_sent_for(adder(3, 10)) == 12'000);
  CHECK(workers[0].counters().cached_bytes == 12'000);
  CHECK(bytes_sent_for(adder(2)) == 8000);
}

TEST_CASE("A split respects the room that each worker has", "[cluster]") {
  const WorkerProcess small({"--weight-limit=4000"});
  const WorkerProcess large({"--weight-limit=28000"});
  const Strings both{small.address(), large.address()};
  CHECK_FAILS(runtime().compile(adder(9), {.workers = both}), out_of_memory,
              "36000 bytes of weights cannot be shared out so that they fit\n  worker " +
                  small.address() + ": it has room for 4000 bytes");
  CHECK_FAILS(runtime().compile(adder(9), {.workers = both}), out_of_memory,
              ", and lacks 4000 for its share");
  CHECK_FAILS(runtime().compile(adder(2), {.workers = both, .replicate = true}), out_of_memory,
              "worker " + small.address() +
                  ": it has no room for the weights: it may hold 4000 bytes, and holds 0, so it "
                  "lacks 4000");
  wait_until([&] { return large.counters().connections == 0; });

  const Model model = runtime().compile(adder(8), {.workers = both});
  CHECK(y_for(model, floats({1})) == added(8, 1));
  CHECK(small.counters().weight_bytes == 4000);
  CHECK(large.counters().weight_bytes == 28'000);
  // What one client holds is not there for the next.
  CHECK_FAILS(runtime().compile(adder(1), {.workers = both}), out_of_memory, "room for 0 bytes");
}

TEST_CASE("A model makes room on full workers when another comes back", "[cluster]") {
  Workers workers(2, {"--weight-limit=16000"});
  const Model model = runtime().compile(adder(4), workers.all());
  workers[1].kill();
  CHECK(y_for(model, floats({1})) == added(4, 1));
  CHECK(workers[0].counters().weight_bytes == 16'000);
  workers[1].restart();
  wait_until([&] {
    return y_for(model, floats({2})) == added(4, 2) && workers_in_use(model).size() == 2;
  });
}

TEST_CASE("A worker serves several clients, and frees what one that vanishes held", "[cluster]") {
  const Workers workers(1, {"--patience=1"});
  const Model model = runtime().compile(adder(2), {.workers = workers.addresses()});
  const Scratch folder;
  const std::string file = folder.write("sum.onnx", onnx_model(R"(
    sum (float[100] x) => (float[100] y) <int64[1] shape = {100}> {
      ones = ConstantOfShape<value = float[1] {1}>(shape)
      y = Add(x, ones)
    })"));
  const Process client("troupe",
                       {"bench", file, "--runs=10000000", "--workers", workers[0].address()});
  wait_until([&] { return workers[0].counters().requests > 0; });
  CHECK(workers[0].counters().weight_bytes == 8400);
  CHECK(y_for(model, floats({1})) == added(2, 1));

  client.signal(GENERATE(SIGKILL, SIGSTOP));
  wait_until([&] { return workers[0].counters().connections == 1; });
  const WorkerCounters left = workers[0].counters();
  CHECK(left.parts == 1);
  CHECK(left.running == 0);
  CHECK(left.weight_bytes == 8000);
  CHECK(y_for(model, floats({2})) == added(2, 2));
}

TEST_CASE("A tensor that a worker has no memory for fails only its request", "[cluster]") {
  const Workers workers(1, {"--memory-limit=1000000"});
  const Model model = runtime().compile(graph_of(ops::Neg{}), {.workers = workers.addresses()});
  CHECK_FAILS(y_for(model, random({2'000'000})), out_of_memory,
              "worker " + workers[0].address() + ": cannot allocate 8000000 bytes");
  CHECK(y_for(model, floats({1})) == floats({-1}));
}

TEST_CASE("A value past the limits of a message is refused before it is sent", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  graph.output("y", graph.add(ops::Size{}, graph.add(ops::Transpose{},
                                                     graph.input("x", DType::string, {dynamic}))));
  const Model model = runtime().compile(graph, {.workers = workers.addresses()});
  const auto text_of = [](std::size_t size) {
    return Tensor::of<std::string>({1}, {std::string(size, 'a')});
  };
  CHECK_FAILS(y_for(model, text_of(65 << 20)), invalid_argument, "at most 67108864 can be sent");
  CHECK(y_for(model, text_of(3)).item<std::int64_t>() == 1);
  wait_until([&] { return workers[0].counters().running + workers[1].counters().running == 0; });
}

TEST_CASE("A slow shard holds up the client, and not the memory of the shard before it",
          "[cluster]") {
  const Workers workers(2);
  Graph graph;
  const Symbol quick =
      graph.add_node(ops::Neg{}, {graph.input("x", DType::float32, {1})}, {.name = "quick"})
          .front();
  graph.output("y",
               graph.add_node(shared_op("Nap", {{"ms", "1"}}), {quick}, {.name = "slow"}).front());
  const Strings at = workers.addresses();
  const Runtime patient({.threads = 1, .network = {.patience = std::chrono::minutes(5)}});
  const Model model =
      patient.compile(graph, {.workers = at, .pins = {{"quick", at[0]}, {"slow", at[1]}}});
  const std::uint64_t before = workers[0].counters().requests;

  workers[1].signal(SIGSTOP);
  std::vector<Pending> requests;
  for (int request = 0; request < 100; ++request)
    requests.push_back(model.submit({{"x", floats({1})}}));
  // Two credits for each of the two threads, and two more.
  wait_until([&] { return workers[0].counters().requests >= before + 6; });
  CHECK_FALSE(requests.back().wait_for(std::chrono::milliseconds(200)));
  CHECK(workers[0].counters().requests == before + 6);
  workers[1].signal(SIGCONT);
  for (const Pending& request : requests) CHECK(request.wait()["y"] == floats({-1}));
}

}  // namespace troupe::test
