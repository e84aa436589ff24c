#pragma once

#include <memory>
#include <span>

#include "actors/devices/submission.hpp"

namespace troupe::actors {

/// How a node actor hands work to its device, whichever that is. On a CPU, work is done when the
/// kernel returns, so most of this does nothing there. It costs a test, and no virtual call.
class Submitter {
 public:
  /// `gpu` is null for a CPU. `host` outlasts this.
  Submitter(GpuDevice* gpu, const kernels::Context& host, Backlog* backlog)
      : host_(host),
        submission_(gpu != nullptr ? std::make_unique<Submission>(*gpu, host, backlog) : nullptr) {}

  /// For actors that exist only on a GPU.
  Submission& on_gpu() const { return *submission_; }

  /// Where the tensors of its context lie.
  Device memory() const { return submission_ ? submission_->device().name : Device(); }
  const kernels::Context& context() const { return submission_ ? submission_->context() : host_; }
  /// The host's, if the device cannot hold this dtype.
  const kernels::Context& context_for(DType dtype) const;
  /// Whether several nodes may each write a part of one tensor. On a GPU it has one ready event.
  bool can_share_tensors() const { return !submission_; }

  /// For faults that come to light after the node has fired.
  void set_blame(Blame blame) const {
    if (submission_) submission_->blame = std::move(blame);
  }
  /// Makes the later work wait for `value(0)` to `value(count - 1)`.
  void read(std::size_t count, const auto& value) const {
    for (std::size_t index = 0; submission_ && index < count; ++index)
      submission_->read(value(index));
  }
  /// Makes `output`, which `Offload::share` has written, the result of the work that is under way.
  void adopt(const Value& output) const {
    if (!submission_) return;
    submission_->write(output.tensor());
    submission_->queue();
  }
  /// Ends a piece of work. Null if nothing is left to wait for.
  WorkPtr finish() const noexcept { return submission_ ? submission_->finish() : nullptr; }

  /// A tensor of the host's, on the device.
  Tensor place(const Tensor& tensor) const;
  /// A value in the form in which the application gets it, in the memory where it is.
  Value for_application(const Value& value) const;

  // For the application's code, which gets a queue of its own so that it never holds a stream.

  /// Begins the work that prepares for that code.
  void begin_lending(std::span<const Value> inputs) {
    if (submission_) open_queue(inputs);
  }
  /// Ends it, and has the application's queue wait for it.
  void commit() const {
    if (const WorkPtr work = finish()) work->precede(*lent_);
  }
  /// Calls `body` with the handle of that queue, which is null on a CPU.
  void lend(const auto& body) const { lent_ ? lent_->lend(body) : body(nullptr); }
  /// Makes the streams wait for that queue before they reuse or read its tensors.
  void end_lending(std::span<const Value> inputs, const auto& get_written) const {
    if (lent_) rejoin_streams(inputs, get_written());
  }

 private:
  void open_queue(std::span<const Value> inputs);
  void rejoin_streams(std::span<const Value> inputs, std::span<const Tensor> written) const;

  const kernels::Context& host_;
  const std::unique_ptr<Submission> submission_;
  std::unique_ptr<kernels::Queue> lent_;
};

}  // namespace troupe::actors
