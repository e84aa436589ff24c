// Values that stay on workers: in loops, in streams, and as outputs.

#include <csignal>
#include <numeric>

#include "tests/cluster/workers.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"

namespace troupe::test {
namespace {

constexpr std::int64_t state_width = 25'000;
constexpr std::size_t state_bytes = 4 * state_width;

Tensor state_of(float value) {
  return Tensor::of<float>({state_width}, std::vector(state_width, value));
}

/// Adds "step" and the count to "start", "n" times. In each iteration, `visit` gets the first
/// element of the sum so far.
Graph summing_loop(const std::function<void(float)>& visit) {
  Graph graph("sums");
  const Symbol step = graph.input("step", DType::float32, {state_width});
  const auto body = [&](Symbol count, const Symbols& sum) {
    const Symbol stepped = graph.add_node(ops::Add{}, {sum[0], step}, {.name = "reads"}).front();
    const Symbol next =
        graph
            .add_node(ops::Add{}, {stepped, graph.add(ops::Cast{DType::float32}, count)},
                      {.name = "writes"})
            .front();
    graph.callback(
        [visit](const auto& inputs) { visit(inputs[0].tensor().template item<float>()); },
        {graph.add(ops::Gather{}, next, number(graph, 0))});
    return LoopValues{.states = {next}};
  };
  graph.output("sum", count_up(graph, number_input(graph, "n"),
                               {graph.input("start", DType::float32, {state_width})},
                               {.max_iterations = endless, .window = 1}, body)
                          .states[0]);
  return graph;
}

Inputs sums_of(std::int64_t iterations) {
  return {{"start", state_of(0)}, {"step", state_of(1)}, {"n", number(iterations)}};
}

/// What `sums_of(iterations)` comes to.
float sum_after(std::int64_t iterations) {
  const auto count = static_cast<float>(iterations);
  return count * (count + 1) / 2;
}

/// Appends each row "x" to "past", and gives the sum of all the rows. A negative row is an error.
Graph appender() {
  Graph graph("appender");
  const Symbol x = graph.input("x", DType::float32, {1, state_width});
  const Symbol present = graph.add(ops::Concat{.axis = 0},
                                   graph.input("past", DType::float32, {dynamic, state_width}), x);
  const Symbol sign = graph.add(ops::Cast{DType::int64}, graph.add(ops::ReduceMin{}, x));
  graph.output("check", pick(graph, graph.add(ops::Min{}, sign, number(graph, 0))));
  graph.output("sum", graph.add(ops::ReduceSum{},
                                graph.add(ops::Gather{.axis = 1}, present, number(graph, 0))));
  graph.output("present", present);
  return graph;
}

/// One stream through `appender`.
class Appending {
 public:
  explicit Appending(const CompileOptions& options)
      : pipeline(own, {{"append", stages::Infer{.model = {appender(), options},
                                                .feedback = {{"present", "past",
                                                              Tensor::zeros(DType::float32,
                                                                            {0, state_width})}}}}}),
        stream(pipeline.open(
            "one", {.on_result = [this](const Delivery& item) { last = item.result; }})) {}

  /// Gives the sum.
  float push(float value) {
    stream.push({{"x", state_of(value).reshape({1, state_width})}});
    stream.drain();
    return last.outputs()["sum"].item<float>();
  }

  const Runtime own = impatient_runtime();
  Result last{Outputs()};
  Pipeline pipeline;
  PipelineStream stream;
};

}  // namespace

TEST_CASE("A loop's carried value stays on its worker, and a captured one is sent once",
          "[cluster]") {
  const Workers workers(2);
  std::size_t held = 0;
  const Model model =
      runtime().compile(summing_loop([&](float) { held = workers.resident_bytes(); }),
                        {.workers = workers.addresses(), .replicate = GENERATE(false, true)});
  const std::uint64_t before = workers.traffic();
  CHECK(model.run(sums_of(50))["sum"] == state_of(sum_after(50)));
  // The start, the step and the result.
  CHECK((workers.traffic() - before) / state_bytes == 3);
  CHECK(held >= 2 * state_bytes);
  CHECK(held <= 3 * state_bytes);
  CHECK(model.run(sums_of(0))["sum"] == state_of(0));
  wait_until([&] { return workers.resident_bytes() == 0; });
}

TEST_CASE("A loop's carried value stays on its worker's GPU", "[cluster]") {
  const Simulated gpu;
  const Worker worker(gpu.runtime, ":0");
  const Model model = runtime().compile(
      summing_loop([](float) {}), {.device = Device::parse("cuda"), .workers = {worker.address()}});
  CHECK(model.run(sums_of(20))["sum"] == state_of(sum_after(20)));
  CHECK(worker.counters().sent_bytes / state_bytes == 1);
  wait_until([&] { return worker.counters().resident_bytes == 0; });
}

TEST_CASE("A carried value that crosses a cut goes back without passing the client", "[cluster]") {
  const Workers workers(2);
  const Runtime own({.threads = 1});
  std::size_t most_here = 0;
  const Strings at = workers.addresses();
  const Model model = own.compile(
      summing_loop([&](float) { most_here = std::max(most_here, own.counters().memory_in_use); }),
      {.workers = at,
       .pins = {{"reads", at[0]}, {"writes", at[1]}},
       .sample_timeout = {},
       .restore_residents = false});
  CHECK(model.run(sums_of(20))["sum"] == state_of(sum_after(20)));
  CHECK(most_here < state_bytes);
  // The start, the step, and each iteration's result.
  CHECK(workers[0].counters().received_bytes / state_bytes == 22);
}

TEST_CASE("What is the same in every iteration of a spread loop runs once", "[cluster]") {
  const Workers workers(1);
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  const Symbol index = number_input(graph, "index");
  const auto body = [&](Symbol, const Symbols& sum) {
    const Symbol picked = graph.add(ops::Cast{DType::float32}, pick(graph, index));
    return LoopValues{.states = {sum[0] + (graph.call(adder(2), {x})[0] + picked)}};
  };
  graph.output("y", count_up(graph, number_input(graph, "n"), {graph.constant(added(0, 0))},
                             {.max_iterations = 9, .name = "loop"}, body)
                        .states[0]);
  const Model model =
      runtime().compile(graph, {.workers = workers.addresses(), .spread = {"loop"}});
  const auto run = [&](std::int64_t place, std::int64_t iterations) {
    return model.run(
        {{"x", floats({1})}, {"index", number(place)}, {"n", number(iterations)}})["y"];
  };
  CHECK(run(1, 5) == added(0, 5 * (1 + 3 + 10)));
  CHECK(model.placement().back().weight_bytes == 0);
  CHECK(run(7, 0) == added(0, 0));
  CHECK_FAILS(run(7, 1), invalid_argument, "index 7 is outside");
}

TEST_CASE("A loop outlives the workers that hold its state, and no callback notices", "[cluster]") {
  const bool replicate = GENERATE(false, true);
  CAPTURE(replicate);
  Workers workers(3);
  const Warnings warnings;
  // The second loss comes after a snapshot.
  constexpr std::int64_t iterations = 1200;
  std::vector<float> seen;
  const auto visit = [&](float sum) {
    seen.push_back(sum);
    if (seen.size() == 40 || seen.size() == 1100) workers.keeper().kill();
  };
  const Model model = runtime().compile(summing_loop(visit),
                                        {.workers = workers.addresses(), .replicate = replicate});
  CHECK(model.run(sums_of(iterations))["sum"] == state_of(sum_after(iterations)));
  std::vector<float> expected(iterations);
  std::ranges::generate(expected, [count = 0]() mutable { return sum_after(++count); });
  CHECK(seen == expected);
  CHECK(std::ranges::count(workers, 0, &WorkerProcess::pid) == 2);
  CHECK(workers.keeper().counters().requests < 400);
}

TEST_CASE("Without restoring, a lost state fails only the request that needs it", "[cluster]") {
  Workers workers(2);
  const Warnings warnings;
  const Model model = runtime().compile(
      summing_loop([&](float sum) { sum == sum_after(5) ? workers.keeper().kill() : void(); }),
      {.workers = workers.addresses(), .restore_residents = false});
  CHECK_FAILS(model.run(sums_of(9)), state_lost, "lost");
  CHECK(model.run(sums_of(3))["sum"] == state_of(sum_after(3)));
}

TEST_CASE("A loop that is cancelled leaves nothing on its workers", "[cluster]") {
  const Workers workers(2);
  const Model model = runtime().compile(summing_loop([](float) {}), workers.all());
  const Pending request = model.submit(sums_of(endless));
  wait_until([&] { return workers.resident_bytes() > 0; });
  request.cancel();
  CHECK_FAILS(request.wait(), cancelled, "");
  wait_until([&] { return workers.resident_bytes() == 0; });
}

TEST_CASE("Feedback stays on its worker, and comes here only if it is read", "[cluster]") {
  const Workers workers(2);
  Appending appending({.workers = workers.addresses(), .replicate = GENERATE(false, true)});
  const std::uint64_t before = workers.traffic();
  for (int item = 1; item <= 6; ++item) CHECK(appending.push(1) == static_cast<float>(item));
  CHECK((workers.traffic() - before) / state_bytes == 6);
  CHECK_FAILS(appending.push(-9), invalid_argument, "index -9 is outside");
  CHECK(appending.push(2) == 8);

  const Tensor shown = appending.last.outputs()["present"];
  CHECK(appending.push(3) == 11);
  CHECK(shown.shape() == Shape{7, state_width});
  CHECK(shown.values<float>().back() == 2);

  appending.pipeline.swap_model("append", appender());
  CHECK(appending.push(4) == 15);
}

TEST_CASE("Feedback outlives its worker, and ends with its stream", "[cluster]") {
  Workers workers(3);
  const Warnings warnings;
  Appending appending({.workers = workers.addresses(), .replicate = GENERATE(false, true)});
  for (int item = 1; item <= 12; ++item) {
    CHECK(appending.push(1) == static_cast<float>(item));
    if (item == 4) workers.keeper().kill();
    if (item != 8) continue;
    WorkerProcess& drained = workers.keeper();
    drained.signal(SIGTERM);
    CHECK(drained.wait() == 0);
    drained.kill();
    CHECK(appending.last.outputs()["present"].values<float>().size() == 8 * state_width);
  }
  appending.stream.close();
  appending.stream.wait();
  appending.last = Result(Outputs());
  wait_until([&] { return workers.resident_bytes() == 0; });
}

TEST_CASE("Feedback outlives all of its workers, for a model that takes their place", "[cluster]") {
  Workers workers(1);
  const Warnings warnings;
  Appending appending({.workers = workers.addresses()});
  for (int item = 1; item <= 20; ++item) appending.push(static_cast<float>(item));
  workers[0].kill();
  CHECK_FAILS(appending.push(1), no_worker, "no worker is left");
  appending.pipeline.swap_model("append", appender());
  CHECK(appending.push(100) == 210 + 100);
}

TEST_CASE("Resident values count against their worker's memory", "[cluster]") {
  const Workers workers(1, {"--memory-limit=1000000"});
  const Model model = runtime().compile(
      graph_of(ops::Neg{}), {.outputs_stay_on_device = true, .workers = workers.addresses()});
  std::vector<Tensor> kept;
  const auto fill = [&] {
    while (kept.size() < 10) kept.push_back(y_for(model, state_of(1)));
  };
  CHECK_FAILS(fill(), out_of_memory, "worker " + workers[0].address());
  CHECK(kept.size() >= 5);
  kept.clear();
  CHECK(y_for(model, state_of(1)) == state_of(-1));
}

TEST_CASE("An output that stays on workers can be fed back, cut, read and given to any model",
          "[cluster]") {
  const Workers workers(1);
  const Runtime own({.threads = 1});
  const CompileOptions options{.outputs_stay_on_device = true, .workers = workers.addresses()};
  Graph negation;
  negation.output("y", -negation.input("x", Type{DType::float32}));
  const Model model = own.compile(negation, options);
  const Tensor once = y_for(model, floats({2, 3}, {1, 2, 3, 4, 5, 6}));
  const Tensor twice = y_for(model, once.narrow(1, 0, 2));
  CHECK(twice.device().kind == Device::Kind::worker);
  CHECK(workers.traffic() == 24);

  CHECK(own.transfer(twice, Device()) == floats({2, 2}, {1, 2, 4, 5}));
  CHECK(once.narrow(0, 1, 1) == floats({1, 3}, {-4, -5, -6}));
  CHECK(once.narrow(1, 0, 1).reshape({2}) == floats({-1, -4}));
  CHECK(y_for(model, once).cast(DType::int64).values<std::int64_t>().back() == 6);
  for (const Model& other :
       {own.compile(graph_of(ops::Abs{})), own.compile(graph_of(ops::Abs{}), options)})
    CHECK(y_for(other, y_for(model, floats({7}))) == floats({7}));
  CHECK(own.array(y_for(model, floats({7}))).read() == floats({-7}));
  CHECK_FAILS(once.narrow(1, 2, 2), invalid_argument,
              "[2, 3] has no 2 positions from 2 along axis 1");

  std::optional<Runtime> brief(std::in_place);
  const Tensor orphan = y_for(brief->compile(graph_of(ops::Neg{}), options), floats({1}));
  brief.reset();
  CHECK_FAILS(orphan.values<float>(), shut_down, "");
}

}  // namespace troupe::test
