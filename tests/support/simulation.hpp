#pragma once

// A device that finishes its work late and in a seeded order, and complains when its contract is
// broken. It tests the actors. Its kernels are the CPU's, so it is no evidence about CUDA's.

#include <deque>
#include <map>
#include <mutex>
#include <random>

#include "kernels/accelerator.hpp"

namespace troupe::test {

/// The device's state, which a test can read and steer. Nothing runs until a marker is polled.
class Simulation {
 public:
  using Action = std::function<void()>;

  struct Stream;
  /// It has been reached once `stream` has finished `length` commands.
  struct Point {
    std::shared_ptr<Stream> stream;
    std::size_t length = 0;
  };
  struct Command {
    Action action;
    Point after;
  };
  struct Stream {
    std::deque<Command> waiting;
    std::size_t finished = 0;
  };

  struct Counts {
    /// Those that were enqueued one by one, and not recorded.
    std::size_t kernels = 0;
    std::size_t transfers = 0;
    std::size_t recordings = 0;
    std::size_t launches = 0;
    std::size_t live_recordings = 0;
    std::size_t bytes_in_use = 0;
    std::size_t peak_bytes = 0;
  };

  explicit Simulation(unsigned seed, std::size_t memory = 1 << 30)
      : capacity(memory), random_(seed) {}

  // For tests.

  Counts counts() const;
  /// How many streams have commands that have not run.
  std::size_t busy_streams() const;
  /// Each use of memory or of a recording that the contract forbids.
  std::vector<std::string> complaints() const;

  /// Once it is set, every call fails.
  std::atomic<bool> lost = false;
  const std::size_t capacity;

  // For the accelerator.

  void count(std::size_t Counts::* counter, int change = 1);
  void complain(std::string complaint);
  void fail_if_lost() const;
  unsigned draw(unsigned bound);

  std::shared_ptr<Stream> add_stream();
  void enqueue(Stream& stream, Command command);
  Point end_of(const std::shared_ptr<Stream>& stream);
  /// Runs a few commands first, of any streams.
  bool is_reached(const Point& point);

  /// The memory holds rubbish. It can be used from the stream's present end, or at once without
  /// one.
  std::byte* allocate(Stream* stream, std::size_t bytes);
  void free(Stream* stream, std::byte* memory) noexcept;
  /// For a command as it runs. It complains, and says so, unless the memory may be used now.
  bool may_use(const void* address);

 private:
  struct Block {
    std::vector<std::byte> memory;
    bool usable = false;
  };

  void run_one_command();

  mutable std::recursive_mutex mutex_;
  std::mt19937 random_;
  std::vector<std::shared_ptr<Stream>> streams_;
  std::map<const std::byte*, Block> blocks_;
  /// Freed memory is kept for a while, so that no new block hides a late use of it.
  std::deque<Block> freed_;
  Counts counts_;
  std::vector<std::string> complaints_;
};

/// Launches a custom operator's "kernel", which uses these addresses, on the stream that it got.
void enqueue_on(void* stream, const std::vector<const void*>& addresses, Simulation::Action action);

/// It has a kernel for each operator that the CPU has, except Resize.
std::unique_ptr<kernels::Accelerator> make_accelerator(std::shared_ptr<Simulation> simulation);

}  // namespace troupe::test
