#include "cli/tracing.hpp"

#include "cli/console.hpp"
#include "troupe/tools.hpp"

namespace troupe::cli {

void traced(const Runtime& runtime, const Settings& settings, const std::function<void()>& work) {
  if (!settings.trace) return work();
  const std::filesystem::path folder = absolute(*settings.trace).parent_path();
  if (!is_directory(folder)) {
    fail("cannot write {}: there is no folder {}", settings.trace->string(), folder.string());
  }
  const auto trace = std::make_shared<Trace>();
  runtime.attach(trace);
  try {
    work();
  } catch (...) {
    try {
      trace->write(*settings.trace);
    } catch (const Error& error) {
      fmt::println(stderr, "warning: {}", error.what());
    }
    throw;
  }
  trace->write(*settings.trace);
}

}  // namespace troupe::cli
