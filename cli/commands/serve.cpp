#include <sys/resource.h>

#include <fstream>
#include <future>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/signals.hpp"

namespace troupe::cli {
namespace {

/// One on each line. Blank lines, and those that start with '#', do not count.
std::vector<std::string> read_api_keys(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) fail("cannot open {}", path.string());
  std::vector<std::string> keys;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    line.erase(0, line.find_first_not_of(" \t"));
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.empty() && !line.starts_with('#')) keys.push_back(line);
  }
  if (keys.empty()) fail("{} holds no key", path.string());
  return keys;
}

/// The usual limit of 1,024 is below that of connections.
void allow_many_files() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void serve(const Settings& settings, const ServeArguments& arguments) {
  using namespace std::chrono_literals;
  serving::ServerOptions options = arguments.options;
  options.model.compile = settings.compile;
  options.model.deadline = settings.request.deadline;
  if (arguments.key_file) {
    for (std::string& key : read_api_keys(*arguments.key_file))
      options.http.api_keys.push_back(std::move(key));
  }
  allow_many_files();

  const Signals stops{SIGTERM, SIGINT};
  const Signals all{SIGTERM, SIGINT, SIGHUP};
  const Runtime runtime(settings.runtime);
  auto loading = std::async(std::launch::async,
                            [&] { return std::make_unique<serving::Server>(runtime, options); });
  while (loading.wait_for(50ms) != std::future_status::ready) {
    // Loading cannot be interrupted, but no request can have been promised an answer either.
    if (stops.take()) std::_Exit(0);
  }
  const std::unique_ptr<serving::Server> server = loading.get();
  print_line("listening on {}", server->address());

  while (all.wait() == SIGHUP) {
    for (const std::string& line : server->reload()) std::fputs((line + '\n').c_str(), stderr);
  }
  while (!server->drain(50ms)) {
    if (stops.take())
      return fmt::println(stderr, "note: stopping with {} requests unfinished",
                          server->requests_in_flight());
  }
}

}  // namespace troupe::cli
