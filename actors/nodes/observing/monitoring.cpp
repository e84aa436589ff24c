#include "actors/nodes/observing/monitoring.hpp"

#include <regex>

#include "actors/scheduler/completion.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

std::function<bool(const std::string&)> matcher_for(const std::string& pattern) try {
  constexpr std::size_t longest = 1000;
  require(pattern.size() <= longest, "the pattern has {} bytes, and at most {} are accepted",
          pattern.size(), longest);
  // Without libstdc++'s own flag, a long name could overflow the stack.
  const std::regex expression(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);
  return [expression](const std::string& name) {
    return std::regex_search(name, expression, std::regex_constants::match_continuous);
  };
} catch (const std::regex_error& error) {
  fail(ErrorCode::invalid_argument, "the pattern {} is malformed: {}", in_quotes(pattern),
       error.what());
}

}  // namespace

Monitoring::Monitoring(Monitor callback, const MonitorOptions& options)
    : callback_(std::move(callback)),
      matches_(matcher_for(options.pattern)),
      wants_inputs_(options.inputs),
      every_(options.every) {
  require(every_ > 0, "every must be at least 1");
}

void Monitoring::show(const Monitored& monitored) try {
  const std::unique_lock lock = wait_for_lock(mutex_);
  callback_(monitored);
} catch (...) {
  throw application_error();
}

}  // namespace troupe::actors
