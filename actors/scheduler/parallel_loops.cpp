#include "actors/scheduler/parallel_loops.hpp"

#include <algorithm>
#include <exception>

#include "actors/scheduler/spin.hpp"

namespace troupe::actors {

/// It lives on its caller's stack.
struct ParallelLoops::Loop {
  void call(int index) noexcept try { task(index); } catch (...) {
    if (!failed.exchange(true)) failure = std::current_exception();
  }

  FunctionRef<void(int)> task;
  std::atomic<bool> failed = false;
  std::exception_ptr failure{};
  alignas(64) std::atomic<int> done_by_helpers = 0;
};

int ParallelLoops::Run::take(bool from_front) {
  for (Tasks seen = left.load(std::memory_order_relaxed); seen.first < seen.last;) {
    const Tasks rest =
        from_front ? Tasks{seen.first + 1, seen.last} : Tasks{seen.first, seen.last - 1};
    if (left.compare_exchange_weak(seen, rest, std::memory_order_acquire))
      return from_front ? seen.first : rest.last;
  }
  return -1;
}

int ParallelLoops::Board::work(int thread) {
  const int count = width.load(std::memory_order_acquire);
  int done = 0;
  for (int step = 0; step < count; ++step) {
    Run& run = runs[(thread + step) % count];
    for (int index = run.take(step == 0); index >= 0; index = run.take(step == 0), ++done)
      loop->call(index);
  }
  return done;
}

ParallelLoops::ParallelLoops(int threads)
    : boards_(std::min(threads, most_boards)), threads_(threads) {
  for (Board& board : boards_) board.runs = std::vector<Run>(threads);
}

ParallelLoops::Board* ParallelLoops::take_board(int thread) {
  for (std::size_t step = 0; step < boards_.size(); ++step) {
    Board& board = boards_[(thread + step) % boards_.size()];
    if (!board.is_taken.exchange(true, std::memory_order_acquire)) return &board;
  }
  return nullptr;
}

void ParallelLoops::run(int thread, int tasks, FunctionRef<void(int)> task,
                        FunctionRef<void()> announce) {
  Loop loop{task};
  const int width = std::min(tasks, threads_);
  if (Board* const board = width > 1 ? take_board(thread) : nullptr; board == nullptr) {
    for (int index = 0; index < tasks; ++index) loop.call(index);
  } else {
    const auto start_of = [&](std::int64_t run) { return static_cast<int>(tasks * run / width); };
    const int own = thread % width;
    board->loop = &loop;
    // The caller keeps its first task back, since a helper may be quicker than `announce`.
    for (int run = 0; run < width; ++run) {
      board->runs[run].left.store({start_of(run) + (run == own ? 1 : 0), start_of(run + 1)},
                                  std::memory_order_release);
    }
    board->width = width;
    announce();
    loop.call(start_of(own));
    const int others = tasks - 1 - board->work(thread);
    board->width.store(0, std::memory_order_relaxed);
    while (
        !spin_until([&] { return loop.done_by_helpers.load(std::memory_order_acquire) == others; }))
      std::this_thread::yield();
    board->is_taken.store(false, std::memory_order_release);
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

bool ParallelLoops::help(int thread) {
  bool has_helped = false;
  for (Board& board : boards_) {
    if (const int done = board.work(thread); done > 0) {
      board.loop->done_by_helpers.fetch_add(done, std::memory_order_release);
      has_helped = true;
    }
  }
  return has_helped;
}

int ParallelLoops::open_runs() const {
  int count = 0;
  for (const Board& board : boards_) {
    for (int run = board.width - 1; run >= 0; --run) {
      const Tasks left = board.runs[run].left.load(std::memory_order_relaxed);
      if (left.first < left.last) ++count;
    }
  }
  return count;
}

}  // namespace troupe::actors
