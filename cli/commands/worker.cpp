#include "troupe/worker.hpp"

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/signals.hpp"

namespace troupe::cli {

void run_worker(const Settings& settings, const WorkerArguments& arguments) {
  using namespace std::chrono_literals;
  const Signals stops{SIGTERM, SIGINT};
  const Runtime runtime(settings.runtime);
  const Worker worker(runtime, arguments.address, arguments.options);
  print_line("listening on {}", worker.address());
  stops.wait();

  const auto start = std::chrono::steady_clock::now();
  while (!worker.drain(50ms)) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() >= arguments.drain_seconds || stops.take()) {
      return fmt::println(stderr, "note: stopping with {} requests unfinished",
                          worker.counters().running);
    }
  }
}

}  // namespace troupe::cli
