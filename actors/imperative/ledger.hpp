#pragma once

#include <array>
#include <map>
#include <mutex>

#include "actors/imperative/version.hpp"

namespace troupe::actors {

/// Which of a runtime's imperative calls have ended, and the errors that nobody has heard of.
///
/// Calls are counted in two periods. A waiter starts the next and waits out the last, so that calls
/// which other threads keep making cannot hold it up.
class Ledger {
 public:
  struct Ticket {
    std::uint64_t call;
    std::size_t period;
  };
  /// The calls up to some moment.
  struct Period {
    std::size_t number;
    std::uint64_t issued;
    std::uint64_t next_call;
  };

  // The dispatcher's mutex guards these two.

  Ticket issue() noexcept { return ++issued_[period_], Ticket{calls_++, period_}; }
  /// One thread at a time may use the result, and must `wait_out` that period.
  Period close_period() noexcept;

  void note_end(const Ticket& ticket) noexcept;
  void wait_out(const Period& period);

  /// Makes the record of a call's error.
  std::shared_ptr<CallFailure> note_failure(const Ticket& ticket,
                                            std::shared_ptr<const Error> error) noexcept;
  /// The first error of a period that has ended and that has not been thrown, or null. From now on
  /// all of them count as thrown.
  std::shared_ptr<const Error> settle(const Period& period);
  bool is_thrown(const CallFailure& failure) const {
    return failure.is_thrown || failure.call < settled_calls_;
  }

 private:
  /// Bounds the memory for errors that nobody asks about. The earliest are kept.
  static constexpr std::size_t most_failures = 1024;

  std::uint64_t calls_ = 0;
  std::size_t period_ = 0;
  std::array<std::uint64_t, 2> issued_{};

  /// The threads that end calls have this cache line to themselves.
  alignas(64) std::array<std::atomic<std::uint64_t>, 2> ended_{};
  std::array<std::atomic<std::uint64_t>, 2> awaited_{};
  std::mutex mutex_;
  Condition drained_;
  std::map<std::uint64_t, std::shared_ptr<CallFailure>> failures_;
  std::atomic<std::uint64_t> settled_calls_ = 0;
  /// For when there is no memory to make another.
  const std::shared_ptr<CallFailure> out_of_memory_ = std::make_shared<CallFailure>(
      std::make_shared<Error>(ErrorCode::out_of_memory, "out of memory"));
};

}  // namespace troupe::actors
