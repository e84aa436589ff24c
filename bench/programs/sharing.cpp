// Requests that run the same loop: one at a time, many in flight, and batched by hand.

#include <fmt/format.h>

#include <random>
#include <semaphore>
#include <troupe/troupe.hpp>

#include "bench/programs/timing.hpp"

namespace {

namespace ops = troupe::ops;
using troupe::Symbol;
using troupe::Symbols;
using troupe::Tensor;

constexpr std::int64_t width = 512;
constexpr std::int64_t mean_steps = 50;

Tensor noise(const troupe::Shape& shape, float reach) {
  static std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same each time.
  Tensor values = Tensor::zeros(troupe::DType::float32, shape);
  std::uniform_real_distribution<float> draw(-reach, reach);
  for (float& value : values.edit<float>()) value = draw(random);
  return values;
}

/// Takes "x" through a 512-2048-512 perceptron, "steps" times.
troupe::Graph perceptron_loop() {
  troupe::Graph graph;
  const Symbol x = graph.input("x", troupe::DType::float32, {troupe::dynamic, width});
  const Symbol steps = graph.input("steps", troupe::DType::int64, {});
  const auto number = [&](std::int64_t value) { return graph.constant(Tensor::scalar(value)); };
  const auto layer = [&](Symbol input, std::int64_t from, std::int64_t to) {
    const Symbol sums = graph.add(ops::MatMul{}, input, graph.constant(noise({from, to}, 0.08F)));
    return graph.add(ops::Tanh{}, sums + graph.constant(noise({to}, 0.1F)));
  };
  const troupe::LoopValues last = graph.while_loop(
      {x, number(0)}, [&](const Symbols& now) { return graph.add(ops::Less{}, now[1], steps); },
      [&](const Symbols& now) {
        const Symbol next = layer(layer(now[0], width, 4 * width), 4 * width, width);
        return troupe::LoopValues{.states = {next, now[1] + number(1)}};
      },
      {.max_iterations = 2 * mean_steps});
  graph.output("y", last.states[0]);
  return graph;
}

/// Requests of one sequence take from 26 to 74 steps. A batch always takes the mean.
double sequences_per_second(const troupe::Model& model, std::int64_t sequences, std::int64_t batch,
                            int in_flight) {
  const Tensor x = noise({batch, width}, 1);
  std::counting_semaphore<> room(in_flight);
  const double seconds = bench::seconds_for([&] {
    std::vector<troupe::Pending> requests;
    for (std::int64_t number = 0; number < sequences / batch; ++number) {
      const std::int64_t spread = (number * 7 % 25) * (number % 2 == 0 ? 1 : -1);
      const std::int64_t steps = mean_steps + (batch == 1 ? spread : 0);
      room.acquire();
      requests.push_back(model.submit({{"x", x}, {"steps", Tensor::scalar(steps)}}));
      requests.back().then([&](const troupe::Result& /*result*/) { room.release(); });
    }
    for (int place = 0; place < in_flight; ++place) room.acquire();
    for (const troupe::Pending& request : requests) request.wait();
  });
  return static_cast<double>(sequences) / seconds;
}

}  // namespace

int main() {
  fmt::println("| Sequences a second | Threads | Rate | Of the rate by hand |\n|---|---|---|---|");
  for (const int threads : {1, 2}) {
    const troupe::Runtime runtime({.threads = threads});
    const troupe::Model model = runtime.compile(perceptron_loop());
    const std::vector<std::pair<const char*, std::function<double()>>> ways{
        {"Batched by hand in sixteens", [&] { return sequences_per_second(model, 800, 16, 2); }},
        {"One request at a time", [&] { return sequences_per_second(model, 50, 1, 1); }},
        {"4 requests in flight", [&] { return sequences_per_second(model, 200, 1, 4); }},
        {"32 requests in flight", [&] { return sequences_per_second(model, 800, 1, 32); }},
        {"256 requests in flight", [&] { return sequences_per_second(model, 800, 1, 256); }}};
    std::vector<std::function<double()>> contenders(ways.size());
    std::ranges::transform(ways, contenders.begin(), [](const auto& way) { return way.second; });
    for (std::size_t way = 0; const auto [rate, ratio] : bench::take_turns(5, contenders))
      fmt::println("| {} | {} | {:.0f} | {:.2f} |", ways[way++].first, threads, rate, ratio);
  }
}
