#include "troupe/log.hpp"

#include <mutex>

#include "support/fail.hpp"
#include "support/fork.hpp"

namespace troupe {
namespace {

struct Slot {
  ForkSafeMutex mutex;
  std::shared_ptr<const LogHandler> handler;
};

/// Never destroyed, because a runtime that is a static object may outlive it.
Slot& slot() {
  static Slot& only = *new Slot;
  return only;
}

}  // namespace

std::string_view to_string(LogLevel level) noexcept {
  return level == LogLevel::info ? "info" : "warning";
}

void set_log_handler(LogHandler handler) {
  std::shared_ptr<const LogHandler> fresh =
      handler ? std::make_shared<LogHandler>(std::move(handler)) : nullptr;
  const std::scoped_lock lock(slot().mutex);
  slot().handler.swap(fresh);
}

void write_log(LogLevel level, std::string_view text) noexcept try {
  std::unique_lock lock(slot().mutex);
  const std::shared_ptr<const LogHandler> handler = slot().handler;
  lock.unlock();
  if (handler) (*handler)(level, text);
} catch (...) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
}

void warn_of_exception(std::string_view thrower) noexcept try {
  warn(fmt::format("{} threw: {}", thrower, current_error().what()));
} catch (...) {
  warn(current_error().what());
}

}  // namespace troupe
