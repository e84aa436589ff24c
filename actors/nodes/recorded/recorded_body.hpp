#pragma once

#include <deque>
#include <map>

#include "actors/devices/submission.hpp"
#include "actors/nodes/plan.hpp"

namespace troupe::actors {

/// A body's commands, recorded for inputs of some shapes, and the arena in which they run. It
/// belongs to one actor of one frame, so one launch at a time is in flight.
class RecordedBody final : private kernels::Offload {
 public:
  /// Starts recording. The arena comes from `submission`, and launches go there, the first in the
  /// same piece of work.
  RecordedBody(Submission& submission, const Frame& frame);
  ~RecordedBody() override;

  /// Where a CachedAttention reads how its caches lie, and how many positions it adds to them.
  struct CacheLayout {
    Tensor place;
    std::int64_t steps;
  };

  // While it records. Each throws if what is asked cannot be recorded.

  kernels::Capture& capture() const { return *capture_; }
  /// It records copies, and allocates in the arena, where what is freed is used again.
  const kernels::Context& context() const { return context_; }
  /// Memory in the arena that nothing else uses.
  Tensor reserve(DType dtype, const Shape& shape, const Strides& strides);
  /// Where launches will find `value`: reserved memory, or a copy of one that is on the host.
  Tensor place_for(const Tensor& value);
  /// Leaves it to the owner to grow the caches of these nodes, and to fill in their `layouts`.
  void leave_caches_of(std::vector<const PlanNode*> nodes) { passing_ = std::move(nodes); }
  /// Records the nodes of a body, and returns where its results will be.
  std::vector<Tensor> record(const Plan& body, std::vector<Tensor> arguments);
  void finish();

  /// In the order in which the nodes were recorded.
  const std::vector<CacheLayout>& layouts() const { return layouts_; }
  void launch() const;

 private:
  class ArenaBuffer;
  /// By size.
  using Blocks = std::multimap<std::size_t, std::byte*>;

  kernels::Queue& queue() override { return capture_->queue(); }
  BufferRef allocate(std::size_t bytes) override;
  void copy(const Tensor& source, const Tensor& target) override;
  kernels::Fault* watch(Explain explain) override;
  Tensor upload(const Tensor& tensor) override;
  void read(const Value& value) override { submission_.read(value); }
  void write(const Tensor& /*target*/) override {}
  void share(FunctionRef<void()> body) override { body(); }
  void note_slow_path(std::string_view reason) override { submission_.note_slow_path(reason); }

  BufferRef add_block(std::size_t bytes);
  std::vector<Tensor> record_node(const PlanNode& node, std::vector<Tensor> inputs);
  std::vector<Tensor> record_if(const PlanNode& node, const std::vector<Tensor>& inputs);

  Submission& submission_;
  const kernels::Context& host_;
  const kernels::Context context_;
  /// The memory of the arena, and what has been uploaded for it.
  std::vector<BufferRef> blocks_;
  std::size_t bytes_ = 0;
  /// Commands run in the order in which they are recorded, so a block is free as soon as
  /// the last tensor lets go of it.
  Blocks free_blocks_;
  /// Their steps hold what the commands need.
  std::deque<kernels::Call> calls_;
  std::vector<const PlanNode*> passing_;
  std::vector<CacheLayout> layouts_;
  const Frame& frame_;
  /// The way from the frame to the branch that is being recorded, and whom to blame in it.
  std::string path_;
  Blame blame_;
  std::vector<FaultWatch> watches_;
  std::unique_ptr<kernels::CommandGraph> recording_;
  std::unique_ptr<kernels::Capture> capture_;
};

}  // namespace troupe::actors
