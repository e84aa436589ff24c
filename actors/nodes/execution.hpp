#pragma once

#include <memory>
#include <span>

#include "actors/nodes/ticket.hpp"
#include "actors/scheduler/gate.hpp"
#include "actors/scheduler/job.hpp"
#include "messaging/tensor/payload.hpp"

namespace troupe::actors {

struct Affinity;
class Collective;
class Envelope;
class Inspection;
class Line;
struct RemoteScope;

/// One pass through a plan: a request, or an imperative call. It is the job that starts the frame.
class Execution : public Job {
 public:
  /// How many may wait for each other from inside operators. Each takes some of a thread's stack.
  static constexpr int deepest_reentry = 64;

  ~Execution() override;

  /// The one whose custom operator, callback or monitor this thread is inside, or null.
  static const Execution* current();

  bool is_stopped() const {
    return stop_reason_.load(std::memory_order_relaxed) != not_stopped || gate_.is_closed();
  }
  Error why_stopped() const;
  /// Null unless something is watching.
  Inspection* inspection() const { return inspection_.get(); }

  /// The sink calls it when the frame is quiet, and does nothing afterwards. It empties the
  /// envelopes, of which the first hold the outputs unless `ending` is a failure.
  virtual void complete(const Payload& ending, std::span<Envelope> results,
                        ExecutionUnit& unit) noexcept = 0;

  /// Whether it, or one that waits for it, passes `test`.
  template <class Test>
  bool is_within(const Test& test) const {
    return test(*this) || (caller_ != nullptr && caller_->is_within(test));
  }
  /// Null unless its model has state.
  virtual const Line* line() const { return nullptr; }
  /// Null unless that state is on workers, or is a stream's own.
  virtual Affinity* affinity() const { return nullptr; }
  /// Null unless its model is on workers.
  virtual RemoteScope* remote_scope() const { return nullptr; }
  /// Null unless it is one worker's share of a training step.
  virtual Collective* collective() const { return nullptr; }
  /// Whether this output, if it is a cache, is to stay one, since a stream feeds it back.
  virtual bool keeps_cache(std::size_t /*output*/) const { return false; }

  Ticket ticket;

 protected:
  static constexpr ErrorCode not_stopped = ErrorCode::internal;

  explicit Execution(const Gate& gate);

  /// Notes that the calling thread will wait for it. Throws if that nests too deep.
  void note_caller();

  std::atomic<ErrorCode> stop_reason_ = not_stopped;
  std::unique_ptr<Inspection> inspection_;

 private:
  const Gate& gate_;
  const Execution* caller_ = nullptr;
};

}  // namespace troupe::actors
