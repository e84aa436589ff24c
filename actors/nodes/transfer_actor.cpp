#include "actors/nodes/transfer_actor.hpp"

#include "graph/ir/internal_ops.hpp"

namespace troupe::actors {

TransferActor::TransferActor(caf::actor_config& config, Frame& frame, const PlanNode& node)
    : NodeActor(config, frame, node),
      device_(frame.submitter()),
      to_host_(node.op.as<ops::Transfer>().to_host) {}

void TransferActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  if (!work_) {
    start();
    if (work_ && submission_.device().poller().await(*work_).listen(*this)) return;
  }
  if (work_) receive_download();
  Payload payload = std::exchange(payload_, {});
  send({&payload.value, 1}, payload, unit);
}

void TransferActor::start() noexcept {
  payload_ = std::exchange(mailbox()[0].payload(), {});
  if (const Tensor& constant = planned().intake.constants[0]) payload_.value = constant;
  if (frame().is_stopped()) payload_.skipped = true;
  if (!payload_.has_value() || !payload_.value.is_tensor() ||
      is_on_host(payload_.value.tensor()) == to_host_) {
    if (!payload_.has_value()) payload_.value = {};
    return;
  }

  const Value source = std::exchange(payload_.value, {});
  try {
    if (to_host_) {
      download_ = submission_.download(source.tensor());
    } else {
      payload_.value = submission_.upload(source.tensor());
    }
  } catch (...) {
    payload_ = frame().failure_of(planned());
  }
  WorkPtr work = submission_.finish();
  note_work(work);
  if (!to_host_ || !payload_.has_value()) return;
  work_ = std::move(work);
  if (!work_) receive_download();  // It has no elements.
}

void TransferActor::receive_download() noexcept {
  try {
    if (work_) payload_.failure = work_->failure();
    if (payload_.has_value()) payload_.value = download_.take(frame().plan().context.memory);
  } catch (...) {
    payload_ = frame().failure_of(planned());
  }
  download_ = {};
  work_ = nullptr;
}

}  // namespace troupe::actors
