#pragma once

#include <chrono>
#include <mutex>

namespace troupe::actors {

/// Tells the core that this thread is only waiting.
inline void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Polls `condition` for about as long as the gaps between a request's kernels last, and says
/// whether it came true. Sleeping through those would cost a wake-up each.
template <class Condition>
bool spin_until(const Condition& condition) {
  using Clock = std::chrono::steady_clock;
  constexpr auto patience = std::chrono::microseconds(300);
  constexpr int polls_per_reading = 64;
  if (condition()) return true;
  for (const auto limit = Clock::now() + patience; Clock::now() < limit;) {
    for (int poll = 0; poll < polls_per_reading; ++poll) {
      if (condition()) return true;
      relax();
    }
  }
  return false;
}

/// A mutex for very short sections, which tries for a while before it sleeps.
class BriefMutex {
 public:
  void lock() {
    constexpr int tries = 200;
    for (int attempt = 0; attempt < tries; ++attempt) {
      if (mutex_.try_lock()) return;
      relax();
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }
  /// For a condition variable.
  std::mutex& plain() { return mutex_; }

 private:
  std::mutex mutex_;
};

}  // namespace troupe::actors
