#pragma once

#include <chrono>
#include <mutex>
#include <thread>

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
/// whether it came true. Sleeping through those would cost a wake-up each. With
/// `gives_way`, a thread that is waiting for this core may have it meanwhile.
template <class Condition>
bool spin_until(const Condition& condition, bool gives_way = false) {
  using std::chrono::steady_clock;
  constexpr auto patience = std::chrono::microseconds(300);
  const int polls_per_reading = gives_way ? 1 : 64;
  if (condition()) return true;
  for (const auto limit = steady_clock::now() + patience; steady_clock::now() < limit;) {
    for (int poll = 0; poll < polls_per_reading; ++poll) {
      if (condition()) return true;
      gives_way ? std::this_thread::yield() : relax();
    }
  }
  return false;
}

/// A mutex for very short sections, which tries for a while before it sleeps.
class BriefMutex {
 public:
  void lock() {
    if (!try_lock()) mutex_.lock();
  }
  bool try_lock() {
    constexpr int tries = 200;
    for (int attempt = 0; attempt < tries; ++attempt) {
      if (mutex_.try_lock()) return true;
      relax();
    }
    return false;
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace troupe::actors
