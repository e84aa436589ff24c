#pragma once

// The child of a `fork` has its parent's objects and locks, but none of its other threads.

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <new>

#include "troupe/error.hpp"

namespace troupe {

/// The base of an object that needs the threads of the process that made it.
class ProcessBound {
 public:
  /// Whether this process has it from a `fork`.
  bool is_inherited() const { return generation_ != generation.load(std::memory_order_relaxed); }
  void require_own_process() const {
    if (is_inherited()) [[unlikely]] {
      throw left_behind();
    }
  }
  static Error left_behind();

 private:
  friend struct ForkHandlers;

  /// How many forks lie between this process and the one that loaded Troupe.
  static inline std::atomic<unsigned> generation = 0;

  unsigned generation_ = generation.load(std::memory_order_relaxed);
};

/// Keeps an object for ever, because its destructor would wait for threads that will not answer.
template <class T>
void never_destroy(const std::shared_ptr<T>& object) noexcept {
  alignas(std::shared_ptr<T>) std::array<std::byte, sizeof object> room{};
  new (room.data()) std::shared_ptr<T>(object);
}

/// A mutex that no other thread holds at a `fork`, so that the child can go on using what it
/// guards. No other lock may be taken under it.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();
};

}  // namespace troupe
