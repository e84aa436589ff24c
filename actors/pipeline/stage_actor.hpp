#pragma once

#include "actors/pipeline/stage_state.hpp"
#include "actors/scheduler/lean_actor.hpp"

namespace troupe::actors {

/// One of a stage's actors. When it is called, it takes work from the stage for as long as there
/// is any and no other job is owed a turn.
class StageActor : public Receiver, public Job {
 public:
  StageActor(caf::actor_config& config, PipelineCore& core, StageState& stage);

  /// Sends it the message that there is work.
  void call() noexcept { send(called); }
  /// Called under the pipeline's lock.
  virtual void cancel_if_unwanted() noexcept {}

 protected:
  /// Called under the pipeline's lock when it has been given tasks.
  virtual void prepare() noexcept {}
  /// Works on the tasks. If it returns false, they are not done, and `carry_on` has it called
  /// again. That may happen on another thread before this call has returned.
  virtual bool proceed() noexcept = 0;
  void carry_on() noexcept { send(resumed); }

  Exchange& exchange_;
  StageState& stage_;
  /// Added and removed only under the pipeline's lock.
  std::vector<Task> tasks_;

 private:
  enum Port : std::uint8_t { called, resumed, port_count };

  void send(Port port) noexcept { enqueue(caf::mailbox_element_ptr(&mailbox()[port]), nullptr); }
  void accept(Envelope& envelope, caf::execution_unit* unit) noexcept final;
  void run(ExecutionUnit& unit) noexcept final;
  /// Returns false if it got none. Another thread may then call it or destroy it.
  bool exchange_tasks(bool rest) noexcept;

  PipelineCore& core_;
};

}  // namespace troupe::actors
