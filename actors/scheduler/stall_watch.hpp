#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>
#include <vector>

namespace troupe::actors {

class ExecutionUnit;

/// Takes the slot of a thread that has gone to sleep in the application's code without saying so,
/// since what it waits for may need that slot. It looks only while such code is being run.
class StallWatch {
 public:
  static constexpr std::chrono::milliseconds period{20};
  /// For a while after it has found one, since each of a crowd would hold a slot for so long.
  static constexpr std::chrono::microseconds short_period{500};

  ~StallWatch() { stop(); }

  /// The unit's own thread calls these.
  void add(ExecutionUnit& unit);
  void remove(const ExecutionUnit& unit) noexcept;

  void stop();

 private:
  struct Watched {
    ExecutionUnit* unit;
    clockid_t cpu_clock;
    pid_t thread;
    /// What was seen at the last look.
    std::uint64_t visit = 0;
    std::chrono::nanoseconds cpu_time{};
  };

  void watch();
  /// Whether it has slept since the last look, which was `interval` ago.
  static bool has_slept(Watched& watched, std::chrono::nanoseconds interval);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Watched> watched_;
  bool is_asleep_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace troupe::actors
