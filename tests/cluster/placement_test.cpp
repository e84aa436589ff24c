// Which workers a model uses, and how that changes while it runs.

#include <thread>

#include "tests/cluster/workers.hpp"

namespace troupe::test {
namespace {

/// Keeps requests to a model in flight while it lasts, and checks each result.
class Traffic {
 public:
  Traffic(const Model& model, std::function<Tensor(float)> expected)
      : thread_([this, model, expected = std::move(expected)](const std::stop_token& stop) {
          const Stream stream = model.stream({.max_in_flight = 6});
          for (int request = 0; !stop.stop_requested(); ++request) {
            const auto x = static_cast<float>(request % 1000);
            stream.push({{"x", floats({x})}})
                .then([this, wanted = expected(x)](const Result& result) {
                  ++(result.ok() && result.outputs()["y"] == wanted ? right_ : wrong_);
                });
          }
          stream.drain();
        }) {}

  void await_more() const {
    wait_until([&, goal = right_ + 20] { return right_ >= goal; });
  }

  int wrong_at_end() {
    thread_ = {};
    return wrong_;
  }

 private:
  std::atomic<int> right_ = 0;
  std::atomic<int> wrong_ = 0;
  std::jthread thread_;
};

Graph spinner(const std::string& slow_file) {
  Graph graph;
  Symbol value = graph.input("x", DType::float32, {1});
  for (int node = 0; node < 10; ++node)
    value = graph.add(shared_op("Spin", {{"slow", slow_file}}), value);
  graph.output("y", value);
  return graph;
}

}  // namespace

TEST_CASE("A split moves away from a worker that has slowed down", "[cluster]") {
  const Workers workers(2);
  const Scratch folder;
  const Model model = runtime().compile(spinner(folder.write("slow", "")), workers.all());
  const auto nodes_of_second = [&] { return model.placement().back().nodes.size(); };
  const std::size_t at_first = nodes_of_second();
  Traffic traffic(model, [](float x) { return floats({x}); });
  // The test's machine may have made the first split uneven already.
  const bool slows_second = at_first >= 5;
  folder.write("slow", std::to_string(workers[slows_second ? 1 : 0].pid()));
  wait_until(
      [&] { return slows_second ? nodes_of_second() < at_first : nodes_of_second() > at_first; });
  traffic.await_more();
  CHECK(traffic.wrong_at_end() == 0);
}

TEST_CASE("A model is not split over a link that would slow it down", "[cluster]") {
  const std::unique_ptr<Lan> lan = Lan::make(2);
  if (!lan) SKIP("this process may not make network namespaces");
  const Workers workers(lan.get(), 2, {});
  const Runtime own({.threads = 1, .network = {.insecure = true}});
  Lan::slow_down(1);
  const std::vector<WorkerStatus> found = survey_workers(own, workers.addresses());
  REQUIRE(found[1].links.size() == 2);
  CHECK(found[1].links[1].from == workers[0].address());
  for (const LinkStatus& link : found[1].links) CHECK(link.bytes_per_second < 4e6);

  // Any cut in the work has 4 MB to cross it, which takes two seconds.
  const Scratch folder;
  const ops::Custom spin = shared_op("Spin", {{"slow", folder.write("slow", "")}});
  Graph graph;
  Symbol value = graph.input("x", DType::float32, {1}) + graph.constant(random({1000, 1}));
  value = value + graph.constant(random({1000}));
  for (int node = 0; node < 4; ++node) value = graph.add(spin, value);
  graph.output("y", graph.add(ops::ReduceSum{}, value));
  const Model model = own.compile(graph, {.workers = workers.addresses()});
  CHECK(model.placement().size() == 1);
}

TEST_CASE("Workers are added to a running model and removed from it", "[cluster]") {
  const Workers workers(3);
  const Strings at = workers.addresses();
  const Warnings warnings;
  const Model model = runtime().compile(
      adder(6), {.workers = {at[0]}, .replicate = GENERATE(false, true), .use_all_workers = true});
  Traffic traffic(model, [](float x) { return added(6, x); });
  const auto settles_on = [&](const Strings& expected) {
    traffic.await_more();
    CHECK(workers_in_use(model) == sorted(expected));
  };
  model.add_worker(at[1]);
  model.add_worker(at[2]);
  settles_on(at);
  model.remove_worker(at[0]);
  CHECK(workers_in_use(model) == sorted({at[1], at[2]}));
  wait_until([&] { return workers[0].counters().connections == 0; });
  model.add_worker(at[0]);
  model.remove_worker(at[2]);
  settles_on({at[0], at[1]});
  CHECK(traffic.wrong_at_end() == 0);
  CHECK(warnings.take().empty());
}

TEST_CASE("A change of workers that cannot be made is refused, and changes nothing", "[cluster]") {
  Workers workers(3, {"--weight-limit=12000"});
  const Strings at = workers.addresses();
  workers[2].kill();
  const Model model = runtime().compile(adder(4), {.workers = {at[0], at[1]}});
  CHECK_FAILS(model.add_worker(at[2]), no_worker, "worker " + at[2] + ": Connection refused");
  CHECK_FAILS(model.add_worker(at[0]), invalid_argument, "already");
  CHECK_FAILS(model.add_worker("localhost" + at[0].substr(at[0].find(':'))), invalid_argument,
              "are the same worker");
  CHECK_FAILS(model.add_worker("nonsense"), invalid_argument, "nonsense");
  CHECK_FAILS(model.remove_worker(at[2]), invalid_argument, "has no worker " + at[2]);
  CHECK_FAILS(model.remove_worker(at[0]), out_of_memory,
              at[1] + ": it has room for 12000 bytes, and lacks 4000 for its share");
  CHECK(y_for(model, floats({1})) == added(4, 1));

  const Model tiny = runtime().compile(graph_of(ops::Neg{}), {.workers = {at[0]}});
  CHECK_FAILS(tiny.remove_worker(at[0]), invalid_argument, "only worker");
  CHECK_FAILS(runtime().compile(adder(1)).add_worker(at[0]), invalid_argument,
              "not loaded on workers");
}

TEST_CASE("In a 16-bit precision, activations cross in 16 bits unless they would overflow",
          "[cluster]") {
  const Workers workers(2);
  const Strings at = workers.addresses();
  const Precision precision = GENERATE(Precision::f32, Precision::f16, Precision::bf16);
  const Model model = runtime().compile(
      adder(2),
      {.precision = precision, .workers = at, .pins = {{"add0", at[0]}, {"add1", at[1]}}});
  const auto bytes_for = [&](float x) {
    const std::uint64_t before = workers[1].counters().received_bytes;
    CHECK(y_for(model, floats({x})) == added(2, x));
    return workers[1].counters().received_bytes - before;
  };
  CHECK(bytes_for(1) == (precision == Precision::f32 ? 4000 : 2000));
  // 2 to the 17th crosses.
  CHECK(bytes_for(131'071) == (precision == Precision::bf16 ? 2000 : 4000));
}

}  // namespace troupe::test
