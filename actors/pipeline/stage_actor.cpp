#include "actors/pipeline/stage_actor.hpp"

#include "actors/pipeline/pipeline_core.hpp"
#include "actors/scheduler/execution_unit.hpp"

namespace troupe::actors {

StageActor::StageActor(caf::actor_config& config, PipelineCore& core, StageState& stage)
    : Receiver(config, port_count), exchange_(stage.exchange), stage_(stage), core_(core) {
  tasks_.reserve(stage.batch_size());
}

void StageActor::accept(Envelope& envelope, caf::execution_unit* /*unit*/) noexcept {
  // Not on the sender's unit, which may be in the application's code for a long time.
  ThreadPool& threads = stage_.cpu().threads;
  if (threads.is_synchronous()) {
    ExecutionUnit(threads).run(*this);
  } else if (&envelope == &mailbox()[resumed]) {
    threads.post_urgently(*this);
  } else {
    threads.post(*this);
  }
}

void StageActor::run(ExecutionUnit& unit) noexcept {
  // The last stream may end here, and the pipeline with it.
  const std::shared_ptr<PipelineCore> core = core_.weak_from_this().lock();
  do {
    if (!tasks_.empty() && !proceed()) return;
  } while (exchange_tasks(!tasks_.empty() && unit.owes_a_turn()));
  core->wind_down_if_stopped();
}

bool StageActor::exchange_tasks(bool rest) noexcept {
  const Exchange::Lock lock(exchange_);
  stage_.serve(*this, tasks_, rest);
  if (tasks_.empty()) return false;
  prepare();
  return true;
}

}  // namespace troupe::actors
