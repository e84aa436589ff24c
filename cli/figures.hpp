#pragma once

// What the two forms of `troupe bench` share.

#include <chrono>
#include <nlohmann/json.hpp>
#include <vector>

#include "cli/commands.hpp"

namespace troupe::cli {

using Clock = std::chrono::steady_clock;
using Figures = nlohmann::ordered_json;

inline double milliseconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double, std::milli>(end - start).count();
}
inline double milliseconds_since(Clock::time_point start) {
  return milliseconds_between(start, Clock::now());
}

/// Of values in any order, of which there must be some.
double percentile(std::vector<double> values, double fraction);

struct Timings {
  /// From the start to a model, and to its first result.
  double load_ms = 0;
  double first_ms = 0;
  /// Of each request, and of all.
  std::vector<double> latencies_ms{};
  double total_ms = 0;
};

Figures figures_of(const Timings& timings, std::size_t in_flight, int threads);

/// Prints the figures. Watching costs time, so a profile or a trace is of `work`, which it runs
/// again for them.
void report(const Runtime& runtime, const Settings& settings, const BenchArguments& arguments,
            Figures figures, const std::function<void()>& work);

}  // namespace troupe::cli
