#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

namespace troupe::cli {

/// While it lasts, a line on standard error says what is going on. The line shows only in a
/// terminal, and only once the work has taken half a second.
class Progress {
 public:
  /// `steps` is 0 if they are not counted.
  explicit Progress(std::string work, std::size_t steps = 0);

  void step() { done_.fetch_add(1, std::memory_order_relaxed); }

 private:
  void show(const std::stop_token& stop) const;

  std::string work_;
  std::size_t steps_;
  std::atomic<std::size_t> done_ = 0;
  std::jthread thread_;
};

auto with_progress(std::string work, const auto& action) {
  const Progress progress(std::move(work));
  return action();
}

}  // namespace troupe::cli
