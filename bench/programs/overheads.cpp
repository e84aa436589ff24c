// What an imperative call costs, a custom node beside a built-in one, and a pipeline's stage.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <troupe/troupe.hpp>

#include "bench/programs/timing.hpp"

namespace {

using troupe::Array;
using troupe::Tensor;
namespace ops = troupe::ops;

constexpr int turns = 21;

Tensor sixteen(float value) { return Tensor::of<float>({16}, std::vector(16, value)); }

/// Something that takes a number of steps, and checks its result.
struct Contender {
  std::string title;
  int steps;
  std::function<bool()> run;
};

/// Times them in turn. Each is compared with the first in the same turn.
void report(std::string_view heading, const std::vector<Contender>& contenders) {
  std::vector<std::function<double()>> timings;
  for (const Contender& each : contenders) {
    const auto run = [&each] {
      if (!each.run()) throw std::runtime_error(each.title + " gave a wrong result");
    };
    timings.emplace_back([&each, run] { return 1e9 * bench::seconds_for(run) / each.steps; });
  }
  fmt::println("\n| {} | ns each | Ratio |\n|---|---|---|", heading);
  for (auto each = contenders.begin();
       const auto [time, ratio] : bench::take_turns(turns, timings)) {
    fmt::println("| {} | {:.0f} | {:.2f} |", each++->title, time, ratio);
  }
}

/// From the first call until the last result has been read.
Contender chain_of_calls(const troupe::Runtime& runtime, std::string title,
                         void (*add)(Array& x, const Array& y)) {
  constexpr int calls = 50'000;
  return {std::move(title), calls, [&runtime, add] {
            Array x = runtime.array(sixteen(0));
            const Array one = runtime.array(sixteen(1));
            for (int call = 0; call < calls; ++call) add(x, one);
            return x.read() == sixteen(calls);
          }};
}

void measure_calls(int threads) {
  const troupe::Runtime runtime({.threads = threads});
  report(fmt::format("An add of 16 floats, `threads = {}`", threads),
         {chain_of_calls(runtime, "`x = x + y`", [](Array& x, const Array& y) { x = x + y; }),
          chain_of_calls(runtime, "`x += y`", [](Array& x, const Array& y) { x += y; }),
          chain_of_calls(runtime, "`x = invoke(ops::Add{}, x, y)`",
                         [](Array& x, const Array& y) { x = invoke(ops::Add{}, x, y); }),
          chain_of_calls(
              runtime, "`x = Operator(\"Add\")(x, y).invoke()[0]`",
              [](Array& x, const Array& y) { x = troupe::Operator("Add")(x, y).invoke()[0]; })});
}

Contender chain_of_nodes(const troupe::Runtime& runtime, std::string title, const std::any& op) {
  constexpr int nodes = 1000;
  constexpr int requests = 100;
  troupe::Graph graph;
  troupe::Symbol x = graph.input("x", troupe::DType::float32, {16});
  for (int node = 0; node < nodes; ++node) x = graph.add_node(op, {x}).front();
  graph.output("y", x);
  return {std::move(title), nodes * requests,
          [model = runtime.compile(graph, {.optimize = false}), input = sixteen(3)] {
            Tensor output;
            for (int run = 0; run < requests; ++run) output = model.run({{"x", input}})[0];
            return output == input;
          }};
}

void measure_nodes() {
  troupe::register_operator("Negate", {.forward = [](troupe::ForwardCall& call) {
                              std::ranges::transform(call.argument().values<float>(),
                                                     call.output().edit<float>().begin(),
                                                     std::negate());
                            }});
  troupe::register_operator("NegateSimply", [](const Tensor& x) {
    Tensor y = Tensor::uninitialized(x.dtype(), x.shape());
    std::ranges::transform(x.values<float>(), y.edit<float>().begin(), std::negate());
    return y;
  });
  const troupe::Runtime runtime({.threads = 1});
  report("A node that negates 16 floats",
         {chain_of_nodes(runtime, "Built in", ops::Neg{}),
          chain_of_nodes(runtime, "Custom, writing its output", ops::Custom{"Negate"}),
          chain_of_nodes(runtime, "Custom, returning a new tensor", ops::Custom{"NegateSimply"})});
}

/// On one thread, so that it bounds the time for which an item holds its pipeline's lock.
void measure_stages() {
  constexpr int stages = 10;
  constexpr int items = 10'000;
  const troupe::Runtime runtime({.threads = 1});
  std::vector<troupe::Stage> chain;
  chain.reserve(stages);
  for (int stage = 0; stage < stages; ++stage) {
    chain.push_back({fmt::format("stage {}", stage),
                     troupe::stages::Map{[](const troupe::Item& item) { return item; }}});
  }
  const auto run = [&] {
    int delivered = 0;
    const troupe::Pipeline pipeline(runtime, chain);
    const troupe::PipelineStream stream = pipeline.open(
        "all", {.on_result = [&](const troupe::Delivery& /*result*/) { ++delivered; }});
    const Tensor x = sixteen(1);
    for (int item = 0; item < items; ++item) stream.push({{"x", x}});
    pipeline.close_and_wait();
    return delivered == items;
  };
  report("An item in a pipeline", {{"A stage that passes it on", stages * items, run}});
}

}  // namespace

int main() try {
  measure_calls(1);
  measure_calls(2);
  measure_nodes();
  measure_stages();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
