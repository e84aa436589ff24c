#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "actors/devices/submitter.hpp"
#include "actors/nodes/plan.hpp"
#include "actors/scheduler/lean_actor.hpp"
#include "actors/scheduler/spin.hpp"

namespace troupe::actors {

class ControlActor;
class Execution;
class FramePool;
class Inspection;
class SharedProducts;

/// The actors for one request, iteration or branch in flight: one for each node of the plan, and a
/// sink. Once every port of the sink has had its message the frame is quiet. It can then be reused,
/// as soon as an accelerator has finished what the nodes gave it.
class Frame {
 public:
  Frame(const Plan& plan, FramePool& pool);
  ~Frame();

  const Plan& plan() const { return plan_; }
  FramePool& pool() const { return pool_; }

  /// Sends in `input(0)`, `input(1)` and so on. The sink will call `execution.complete`.
  void start(Execution& execution, FunctionRef<Value(std::size_t)> input,
             ExecutionUnit& unit) noexcept;

  // For the owner of a body's frame, who must also send every input, and the turn, once.

  /// From now on the sink passes each message that it gets to `owner`, as a report.
  void start(ControlActor& owner, std::int64_t activation, ExecutionUnit& unit) noexcept;
  bool reads(std::size_t input) const { return !entries_[input].empty(); }
  void send(std::size_t input, Payload payload, ExecutionUnit& unit) const noexcept;
  /// Lets the effectful nodes run, or has them skipped.
  void send_turn(const Payload& ending, ExecutionUnit& unit) const noexcept;
  /// The sink's envelopes, which the owner must empty.
  std::span<Envelope> reports() const { return sink_->mailbox(); }
  /// Makes the nodes that are yet to run skip their kernels, in the bodies below it too.
  void abandon() { abandoned_.store(true, std::memory_order_relaxed); }

  /// Where the producer of a result should put it. The owner sets it first, and the node takes it.
  Tensor& destination(std::size_t result) { return destinations_[result]; }

  // For its nodes.

  Execution& execution() const { return *execution_; }
  /// Null unless something is watching.
  Inspection* inspection() const { return inspection_; }
  /// In the order of the plan.
  std::span<NodeActor* const> nodes() const { return nodes_; }
  /// Whether nodes should skip their kernels.
  bool is_stopped() const;
  /// The exception being handled, as the failure of one of its nodes.
  Payload failure_of(const PlanNode& node) const noexcept;
  Payload failure_of(const PlanNode& node,
                     FunctionRef<std::vector<ir::Fact>()> inputs) const noexcept;
  /// Such as "decode[17]/".
  std::string path() const;

  // A device may still be at a node's work when the node has fired. A CPU never is.

  /// For a node that runs there. The frame will wait for what it submits.
  Submitter submitter(ir::Placement placement = ir::Placement::accelerator) const;
  /// Has the frame also wait for whatever is writing `value`, and says whether anything is.
  bool await_writer(const Value& value) const noexcept { return unsettled_ && add_writer(value); }
  /// Takes over the quiet frame of a body with its work, so that its owner need not wait.
  void adopt(std::unique_ptr<Frame> body) noexcept;
  /// For a quiet frame: the end of some work that is not done, or null. With null, the sink's
  /// messages have taken on the failures of that work, and the frame can be reused.
  Completion* settle() noexcept { return unsettled_ ? settle_backlog() : nullptr; }

 private:
  class Relay;
  struct Unsettled;

  bool add_writer(const Value& value) const noexcept;
  Completion* settle_backlog() noexcept;
  /// Forgets its work, and puts the adopted frames back in their pool.
  void release() noexcept;

  const Plan& plan_;
  FramePool& pool_;
  /// Null on a CPU.
  const std::unique_ptr<Unsettled> unsettled_;
  std::vector<caf::strong_actor_ptr> actors_;
  std::vector<NodeActor*> nodes_;
  Receiver* sink_ = nullptr;
  std::vector<Outbox> entries_;
  Outbox go_;
  Outbox turn_;
  std::vector<Value> constant_results_;
  std::vector<Tensor> destinations_;

  Execution* execution_ = nullptr;
  Inspection* inspection_ = nullptr;
  /// Both are null unless it runs a body.
  ControlActor* owner_ = nullptr;
  const Frame* outer_ = nullptr;
  std::int64_t activation_ = 0;
  std::atomic<bool> abandoned_ = false;
};

/// A model's idle frames, for its graph and for each body in it. There are never more of a kind
/// than have been in use at once.
class FramePool {
 public:
  FramePool(std::shared_ptr<const Plan> plan, ThreadPool& threads);
  ~FramePool();

  ThreadPool& threads() const { return threads_; }
  /// Null unless its frames share products.
  SharedProducts* shared_products() const { return shared_products_.get(); }

  /// `plan` is the model's, or lies inside it.
  std::unique_ptr<Frame> take(const Plan& plan);
  void put_back(std::unique_ptr<Frame> frame) noexcept;
  void clear();

 private:
  struct Shelf {
    std::vector<std::unique_ptr<Frame>> idle;
    std::size_t made = 0;
  };

  std::shared_ptr<const Plan> plan_;
  ThreadPool& threads_;
  const std::unique_ptr<SharedProducts> shared_products_;
  BriefMutex mutex_;
  std::unordered_map<const Plan*, Shelf> shelves_;
};

}  // namespace troupe::actors
