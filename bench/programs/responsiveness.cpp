// How soon endless loops stop and let other requests through, and what an idle runtime costs.

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <iostream>
#include <limits>
#include <thread>
#include <troupe/troupe.hpp>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using troupe::Symbols;
using troupe::Tensor;

constexpr int threads = 2;

/// Negates a number, inside `depth` loops that never end.
troupe::Graph negation(int depth) {
  troupe::Graph graph;
  const auto always = [&](const Symbols& /*states*/) {
    return graph.constant(Tensor::scalar(true));
  };
  const std::function<Symbols(const Symbols&, int)> nest = [&](const Symbols& x, int levels) {
    if (levels == 0) return Symbols{graph.add(troupe::ops::Neg{}, x[0])};
    const auto body = [&](const Symbols& states) {
      return troupe::LoopValues{.states = nest(states, levels - 1)};
    };
    return graph
        .while_loop(x, always, body, {.max_iterations = std::numeric_limits<std::int64_t>::max()})
        .states;
  };
  graph.output("y", nest({graph.input("x", troupe::DType::float32, {})}, depth).front());
  return graph;
}

troupe::Inputs inputs() { return {{"x", Tensor::scalar(1.0F)}}; }

/// `trial` returns the moment from which to count.
void report(std::string_view title, const std::function<Clock::time_point()>& trial) {
  std::vector<double> times(101);
  for (double& time : times) {
    const Clock::time_point start = trial();
    time = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  fmt::println("| {} | {:.2f} | {:.2f} |", title, times[times.size() / 2], times.back());
}

void measure_loops(const troupe::Runtime& runtime) {
  const troupe::Model endless = runtime.compile(negation(3));
  const troupe::Model brief = runtime.compile(negation(0));
  const auto report_stops = [&](const std::string& setting) {
    report("From a cancel to the end" + setting, [&] {
      const troupe::Pending pending = endless.submit(inputs());
      std::this_thread::sleep_for(20ms);
      const Clock::time_point start = Clock::now();
      pending.cancel();
      pending.wait_for(1h);
      return start;
    });
    report("From a deadline to the end" + setting, [&] {
      const Clock::time_point deadline = Clock::now() + 20ms;
      endless.submit(inputs(), {.deadline = 20ms}).wait_for(1h);
      return deadline;
    });
  };

  fmt::println("| Endless loops, three deep, on {} threads | Median ms | Worst ms |", threads);
  fmt::println("|---|---|---|");
  report_stops("");
  std::vector<troupe::Pending> crowd;
  std::generate_n(std::back_inserter(crowd), 2 * threads, [&] { return endless.submit(inputs()); });
  const std::string crowded = fmt::format(", beside {} such loops", crowd.size());
  report_stops(crowded);
  report("A request of one operator" + crowded, [&] {
    const Clock::time_point start = Clock::now();
    brief.run(inputs());
    return start;
  });
  for (const troupe::Pending& pending : crowd) pending.cancel();
  for (const troupe::Pending& pending : crowd) pending.wait_for(1h);
}

void measure_idling() {
  constexpr std::chrono::duration<double> wait = 3s;
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(wait);
  const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  fmt::println("\nIn the {} s after its last request, the runtime used {:.3f}% of a core.",
               wait.count(), 100 * used / wait.count());
}

}  // namespace

int main() try {
  const troupe::Runtime runtime({.threads = threads});
  measure_loops(runtime);
  measure_idling();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
