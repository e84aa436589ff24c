#include "cli/commands.hpp"
#include "cli/console.hpp"

namespace troupe::cli {
namespace {

std::string in_units(std::size_t bytes) {
  auto size = static_cast<double>(bytes);
  if (bytes < 1024) return fmt::format("{} B", bytes);
  for (const char* const unit : {"KiB", "MiB"}) {
    size /= 1024;
    if (size < 1024) return fmt::format("{:.1f} {}", size, unit);
  }
  return fmt::format("{:.1f} GiB", size / 1024);
}

/// Text from another machine must not drive the terminal, so it is shown escaped.
void print_status(const WorkerStatus& worker) {
  const WorkerCounters& counters = worker.counters;
  const std::string version = fmt::format("{:?}", worker.version);
  print_line("{}{}", worker.address, worker.is_draining ? " (shutting down)" : "");
  print_line("  version  {}", version.substr(1, version.size() - 2));
  print_line("  threads  {}, at {:.0f} GFLOP/s in all", worker.threads, worker.gigaflops);
  print_line("  load     {:.0f}%, with {} requests running and {} since it started",
             100 * worker.load, counters.running, counters.requests);
  print_line("  memory   {} of {}, and {} of that is resident", in_units(worker.memory_in_use),
             in_units(worker.memory_limit), in_units(counters.resident_bytes));
  print_line("  weights  {} of {}, and {} in the cache", in_units(counters.weight_bytes),
             in_units(worker.weight_limit), in_units(counters.cached_bytes));
  if (worker.shards.empty()) print_line("  models   none");
  for (const ShardStatus& shard : worker.shards) {
    print_line("  model    {:?} on {}: {} of weights, {} requests running", shard.model,
               to_string(shard.device), in_units(shard.weight_bytes), shard.running);
  }
  for (const LinkStatus& link : worker.links) {
    print_line("  link     from {}: {:.0f} Mbit/s, round trip {:.2f} ms",
               link.from.empty() ? "here" : link.from, link.bytes_per_second * 8 / 1e6,
               std::chrono::duration<double, std::milli>(link.round_trip).count());
  }
}

}  // namespace

bool show_status(const Settings& settings) {
  const Runtime runtime({.threads = 1, .network = settings.runtime.network});
  bool have_all_answered = true;
  for (const WorkerStatus& worker : survey_workers(runtime, settings.compile.workers)) {
    worker.error ? fmt::println(stderr, "error: {}", worker.error->what()) : print_status(worker);
    have_all_answered &= !worker.error;
  }
  return have_all_answered;
}

}  // namespace troupe::cli
