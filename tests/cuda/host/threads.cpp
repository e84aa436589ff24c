// The threads of a block run one after another on one fiber. One that has to wait keeps that fiber,
// and the next gets another. Blocks take turns in running their threads forwards and backwards, so
// that a missing barrier shows.

#include "tests/cuda/host/threads.hpp"

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <chrono>
#include <csignal>

#include "tests/cuda/host/device.hpp"

namespace troupe::test::host {
namespace {

using boost::context::fiber;

constexpr unsigned warp_size = 32;
constexpr unsigned most_threads = 1024;

/// Lets its threads through whenever all of them have come.
struct Meeting {
  unsigned arrived = 0;
  unsigned round = 0;
};

class Block {
 public:
  static Block& get() {
    static Block& block = *new Block;
    return block;
  }

  void run(const Kernel& given, unsigned threads, const void* arguments, bool backwards) {
    kernel = &given;
    size_ = threads;
    for (unsigned started = 0; started < threads;) {
      fiber worker(std::allocator_arg, stacks_, [&](fiber&& scheduler) {
        scheduler_ = std::move(scheduler);
        for (; started < threads; ++progress_) {
          host_thread_index.x = backwards ? threads - ++started : started++;
          given.run_thread(arguments);
        }
        return std::move(scheduler_);
      });
      resume(std::move(worker));
    }
    while (!waiting_.empty()) {
      const std::uint64_t before = progress_;
      std::swap(waiting_, resumed_);
      for (auto& [thread, worker] : resumed_) {
        host_thread_index.x = thread;
        resume(std::move(worker));
      }
      resumed_.clear();
      if (progress_ == before) fail("has threads that wait for others which never come");
    }
    kernel = nullptr;
  }

  void barrier() { meet(whole_, size_); }

  std::uint64_t shuffle(std::uint64_t bits, int lane_mask) {
    const unsigned thread = host_thread_index.x;
    Meeting& warp = warps_[thread / warp_size];
    // A thread can be at most one round ahead of the others.
    auto& offers = offers_[warp.round % 2];
    offers[thread] = bits;
    meet(warp, warp_size);
    return offers[thread ^ lane_mask];
  }

  [[noreturn]] void fail(std::string_view what) const {
    violation("in block " + std::to_string(host_block_index.x) + ", thread " +
              std::to_string(host_thread_index.x) + ", this kernel " + std::string(what) + ":\n" +
              kernel->source);
  }

  /// Null between blocks.
  const Kernel* kernel = nullptr;

 private:
  void resume(fiber worker) {
    worker = std::move(worker).resume();
    if (worker) waiting_.emplace_back(host_thread_index.x, std::move(worker));
  }

  void meet(Meeting& meeting, unsigned members) {
    ++progress_;
    const unsigned round = meeting.round;
    if (++meeting.arrived == members) meeting = {0, round + 1};
    while (meeting.round == round) scheduler_ = std::move(scheduler_).resume();
  }

  boost::context::pooled_fixedsize_stack stacks_{32 << 10};
  fiber scheduler_;
  std::vector<std::pair<unsigned, fiber>> waiting_;
  std::vector<std::pair<unsigned, fiber>> resumed_;
  unsigned size_ = 0;
  std::uint64_t progress_ = 0;
  Meeting whole_;
  std::array<Meeting, most_threads / warp_size> warps_;
  std::array<std::array<std::uint64_t, most_threads>, 2> offers_{};
};

/// While it lasts, a fault names the kernel.
class Traps {
 public:
  Traps() {
    struct sigaction own{};
    own.sa_handler = [](int signal) {
      if (Block::get().kernel == nullptr) violation("the host touched memory that is not its own");
      Block::get().fail(signal == SIGSEGV ? "touched memory that is not its own"
                                          : "made a misaligned access, or indexed beyond an array");
    };
    for (auto& [signal, before] : saved_) sigaction(signal, &own, &before);
  }
  Traps(const Traps&) = delete;
  Traps& operator=(const Traps&) = delete;
  ~Traps() {
    for (const auto& [signal, before] : saved_) sigaction(signal, &before, nullptr);
  }

 private:
  std::array<std::pair<int, struct sigaction>, 2> saved_{{{SIGSEGV, {}}, {SIGILL, {}}}};
};

}  // namespace

extern "C" {

Index host_block_index;
Index host_thread_index;
Index host_block_size;

void host_barrier() { Block::get().barrier(); }

unsigned long long host_shuffle(unsigned long long bits, int lane_mask) {
  return Block::get().shuffle(bits, lane_mask);
}

unsigned long long host_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // extern "C"

void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, const void* arguments) {
  static bool backwards = false;
  const Traps traps;
  host_block_size.x = threads;
  for (host_block_index.x = 0; host_block_index.x < blocks; ++host_block_index.x) {
    backwards = !backwards;
    Block::get().run(kernel, threads, arguments, backwards);
  }
}

}  // namespace troupe::test::host
