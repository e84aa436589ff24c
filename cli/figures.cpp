#include "cli/figures.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "cli/console.hpp"
#include "cli/profile.hpp"
#include "cli/tracing.hpp"

namespace troupe::cli {
namespace {

/// This program's own peak. `getrusage` would report its parent's, if that was larger.
double peak_resident_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes / 1024;
}

}  // namespace

double percentile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double rank = std::ceil(fraction * static_cast<double>(values.size()));
  return values[static_cast<std::size_t>(rank) - 1];
}

Figures figures_of(const Timings& timings, std::size_t in_flight, int threads) {
  const std::size_t runs = timings.latencies_ms.size();
  return {
      {"p50_ms", percentile(timings.latencies_ms, 0.5)},
      {"p99_ms", percentile(timings.latencies_ms, 0.99)},
      {"per_second", 1000 * static_cast<double>(runs) / timings.total_ms},
      {"load_ms", timings.load_ms},
      {"first_ms", timings.first_ms},
      {"peak_rss_mb", peak_resident_megabytes()},
      {"runs", runs},
      {"in_flight", in_flight},
      {"threads", threads},
  };
}

void report(const Runtime& runtime, const Settings& settings, const BenchArguments& arguments,
            Figures figures, const std::function<void()>& work) {
  const auto profile = std::make_shared<Profile>();
  if (arguments.profile) runtime.attach(profile);
  if (arguments.profile || settings.trace) traced(runtime, settings, work);
  if (arguments.json) {
    if (arguments.profile) figures["profile"] = to_json(*profile);
    return print_line("{}", figures.dump(-1, ' ', false, Figures::error_handler_t::replace));
  }
  std::size_t width = 12;
  for (const auto& [name, figure] : figures.items()) width = std::max(width, name.size());
  for (const auto& [name, figure] : figures.items())
    print_line("{:{}} {:.6g}", name, width, figure.get<double>());
  if (arguments.profile) print_table(*profile);
}

}  // namespace troupe::cli
