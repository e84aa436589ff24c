#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "support/function_ref.hpp"

namespace troupe::actors {

/// The parallel loops that kernels have open. No lock guards them.
///
/// A loop's tasks are cut into a run for each thread. A thread starts with the run that has its own
/// number, so the same data meets the same core from loop to loop. It then steals from the ends of
/// the other runs, so a slow core holds nobody up.
class ParallelLoops {
 public:
  explicit ParallelLoops(int threads);

  /// Runs all the tasks, with whatever help comes once it has called `announce`. If tasks throw,
  /// one of the exceptions is rethrown.
  void run(int thread, int tasks, FunctionRef<void(int)> task, FunctionRef<void()> announce);
  /// Does tasks of other threads' loops, and says whether there were any.
  bool help(int thread);
  /// How many runs have tasks that nobody has begun.
  int open_runs() const;

 private:
  struct Loop;

  struct alignas(8) Tasks {
    int first;
    int last;
  };

  /// Whoever takes a task from it knows that its loop lasts until that is reported.
  struct alignas(64) Run {
    /// The first or the last task that is left, or -1.
    int take(bool from_front);

    std::atomic<Tasks> left = Tasks{0, 0};
  };

  /// Where one loop after another is posted. It outlasts them, so a helper may look at any time.
  struct alignas(64) Board {
    /// Takes and does tasks until none is left, and returns how many.
    int work(int thread);

    std::atomic<bool> is_taken = false;
    /// How many of the runs are in use.
    std::atomic<int> width = 0;
    Loop* loop = nullptr;
    std::vector<Run> runs;
  };

  /// A loop beyond so many at once gets no help.
  static constexpr int most_boards = 32;

  /// Null if all are taken.
  Board* take_board(int thread);

  std::vector<Board> boards_;
  int threads_;
};

}  // namespace troupe::actors
