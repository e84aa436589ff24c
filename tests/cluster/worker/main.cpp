// An application that is a worker. It prints its counters for each SIGUSR1.

#include <csignal>

#include "examples/common/program.hpp"
#include "tests/cluster/operators.hpp"
#include "troupe/worker.hpp"

int main(int argc, char** argv) {
  using namespace std::chrono_literals;
  troupe::RuntimeOptions runtime_options{.threads = 1};
  troupe::WorkerOptions options;
  std::string address;
  CLI::App app;
  app.add_option("--listen", address);
  app.add_option("--tls", runtime_options.network.tls);
  app.add_flag("--insecure", runtime_options.network.insecure);
  app.add_option_function<int>(
      "--patience", [&](int seconds) { runtime_options.network.patience = seconds * 1s; });
  app.add_option("--memory-limit", runtime_options.memory_limit);
  app.add_option("--weight-limit", options.weight_limit);
  app.add_option("--cache-limit", options.cache_limit);
  app.add_option("--max-connections", options.max_connections);

  return examples::run_program(app, argc, argv, [&] {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    troupe::test::register_cluster_operators();
    const troupe::Runtime runtime(runtime_options);
    const troupe::Worker worker(runtime, address, options);
    std::cout << std::unitbuf << "listening on " << worker.address() << '\n';
    for (int signal = 0; sigwait(&signals, &signal) == 0 && signal == SIGUSR1;) {
      const troupe::WorkerCounters now = worker.counters();
      std::cout << now.connections << ' ' << now.parts << ' ' << now.running << ' '
                << now.weight_bytes << ' ' << now.cached_bytes << ' ' << now.requests << ' '
                << now.received_weight_bytes << ' ' << now.received_bytes << ' ' << now.sent_bytes
                << ' ' << now.resident_bytes << '\n';
    }
    return worker.drain(60s);
  });
}
