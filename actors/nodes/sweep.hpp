#pragma once

// Reading its weights bounds a product of a few rows. The frames of one model that come to the same
// product therefore wait there, and a sweep multiplies all of their rows in one pass.
//
// The sweep goes round the products in the order of the plan, as a lift serves floors. Frames that
// leave one product together reach the next together. A newcomer is picked up when the sweep comes
// by, which is within a lap. Between laps the sweep queues behind other jobs, so that new requests
// get to their first product, and long ones that share nothing get their turn.

#include "actors/nodes/ticket.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "kernels/call.hpp"

namespace troupe::actors {

class ComputeDevice;
class Frame;

/// A node at which frames wait for each other.
struct SharedProduct {
  const kernels::JointKernel& kernel;
  /// In the order of the plan.
  std::size_t position;
  /// Whether it lies in a loop, and whether iterations of one request can meet at it.
  bool repeats;
  bool overlaps;
  /// The nodes of its plan that come up to the product after next, and up to the one after that.
  std::vector<std::size_t> soon{};
  std::vector<std::size_t> later{};
};

/// One frame's call, while it waits to be served. The job is run afterwards.
struct Share {
  Job& job;
  kernels::Call& call;
  const Frame& frame;
  /// Null if the node always runs alone.
  const SharedProduct* product;
  std::int64_t rows = 0;
  /// How many rows its product then had in all. 0 if it has not been computed.
  std::int64_t served_rows = 0;
  /// For the sweep: where the frame ran last, and the share that came to the product before it.
  const ExecutionUnit* home = nullptr;
  Share* next = nullptr;
};

class Sweep final : private Job {
 public:
  /// A product with more rows in one frame gains little from company, and so does a full one.
  static constexpr std::int64_t most_own_rows = 8;
  static constexpr std::int64_t most_rows = 32;

  Sweep(ThreadPool& threads, ComputeDevice& device, std::size_t products, std::size_t weight_bytes);

  /// These count its unfinished requests.
  void admit() { requests_.fetch_add(1, std::memory_order_relaxed); }
  void dismiss(Ticket& ticket) noexcept;
  int requests() const { return requests_.load(std::memory_order_relaxed); }

  /// Has `share` wait, unless that would not pay. If it says so, the frame may be gone already.
  bool join(Share& share, ExecutionUnit& unit) noexcept;
  /// Call first when a share's job runs again.
  void leave() noexcept;

 private:
  /// The shares that wait at a product, or that are served together.
  struct Batch {
    Share* latest = nullptr;
    std::int64_t rows = 0;
    /// Whether the sweep has still to serve it in this lap.
    bool is_due = false;
  };

  void run(ExecutionUnit& unit) noexcept override;
  /// Gives those that left the last product a moment to reach the next.
  void await_stragglers() const;

  // These need the lock.
  void stop_awaiting(Ticket& ticket);
  void mark_due(std::size_t position);
  std::size_t next_due();
  Batch take(std::size_t position);
  void schedule();

  /// Computes the batch and gives its jobs to `unit`. The sweep may be gone afterwards.
  void serve(const Batch& batch, ExecutionUnit& unit) noexcept;

  ThreadPool& threads_;
  ComputeDevice& device_;
  /// About how long it takes to read all of the weights once.
  const std::chrono::nanoseconds reading_time_;
  std::atomic<int> requests_ = 0;

  BriefMutex mutex_;
  /// For each product.
  std::vector<Batch> batches_;
  std::uint64_t lap_ = 1;
  /// How many are due, and where to look for them.
  int due_ = 0;
  std::size_t first_due_ = 0;
  int waiting_ = 0;
  /// It is queued only while a share waits, whose request keeps the model alive.
  bool is_scheduled_ = false;
  bool is_at_back_ = false;
  /// The number of the batch that it served last, and how long that took.
  std::uint64_t batch_ = 0;
  std::atomic<std::chrono::nanoseconds> patience_{};
  /// The requests of that batch that are yet to come to another product.
  std::atomic<int> awaited_ = 0;
  /// The shares that have been taken, and whose jobs are yet to run.
  std::atomic<int> leaving_ = 0;
};

}  // namespace troupe::actors
