#include "actors/frame.hpp"

#include <caf/actor_config.hpp>
#include <caf/actor_system.hpp>
#include <caf/make_actor.hpp>

#include "actors/node_actor.hpp"
#include "actors/request.hpp"
#include "actors/thread_pool.hpp"
#include "kernels/cpu/copy.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {
namespace {

/// `value` as the application gets it: contiguous, and not in memory that was only lent to us.
Value handed_over(const cpu::Context& context, const Value& value) {
  const auto hand_over = [&](const Tensor& tensor) {
    return buffer_of(tensor)->is_owned() ? cpu::contiguous(context, tensor)
                                         : clone(tensor, context.memory);
  };
  if (value.is_tensor()) return hand_over(value.tensor());
  if (value.kind() != Value::Kind::sequence) return value;
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : value.sequence()) tensors.push_back(hand_over(tensor));
  return Value::sequence_of(std::move(tensors));
}

}  // namespace

class Frame::Sink final : public LeanActor {
 public:
  Sink(caf::actor_config& config, ThreadPool& pool, const Frame& frame, const Plan& plan)
      : LeanActor(config, pool, plan.sink.ports.size()), frame_(frame), plan_(plan) {}

  const char* name() const override { return "sink"; }

 private:
  void fire(Worker& /*worker*/) noexcept override {
    Result result = gather();
    for (Envelope& envelope : mailbox()) envelope.payload() = {};
    frame_.request_->finish(std::move(result));
  }

  Result gather() try {
    Payload ending;
    std::vector<Value> values(plan_.sink.constants.begin(), plan_.sink.constants.end());
    for (std::size_t port = 0; port < mailbox().size(); ++port) {
      const Payload& payload = mailbox()[port].payload();
      ending.absorb(payload);
      if (plan_.sink.ports[port] != signal) values[plan_.sink.ports[port]] = payload.value;
    }
    if (ending.failure) return Result(*ending.failure);
    if (frame_.is_stopped()) return Result(frame_.request_->why_stopped());

    Outputs outputs;
    for (std::size_t index = 0; index < values.size(); ++index) {
      outputs.add(plan_.outputs[index].name, handed_over(plan_.context, values[index]));
    }
    return Result(std::move(outputs));
  } catch (...) {
    return Result(current_error());
  }

  const Frame& frame_;
  const Plan& plan_;
};

Frame::Frame(const Plan& plan, ThreadPool& pool) {
  caf::actor_system& system = pool.system();
  std::vector<LeanActor*> receivers;
  const auto spawn = [&]<class Actor>(std::type_identity<Actor> /*type*/,
                                      const auto&... arguments) {
    caf::actor_config config;
    actors_.push_back(caf::make_actor<Actor, caf::strong_actor_ptr>(
        system.next_actor_id(), system.node(), &system, config, pool, *this, arguments...));
    receivers.push_back(static_cast<Actor*>(actors_.back()->get()));
  };
  for (const PlanNode& node : plan.nodes)
    spawn(std::type_identity<NodeActor>(), node, plan.context);
  spawn(std::type_identity<Sink>(), plan);

  for (std::size_t node = 0; node < plan.nodes.size(); ++node) {
    static_cast<NodeActor*>(receivers[node])->connect(receivers);
  }
  entry_ = {plan.entry, receivers, nullptr};
}

Frame::~Frame() {
  // Envelopes hold their senders, so in any other order a long chain would be freed recursively.
  while (!actors_.empty()) actors_.pop_back();
}

void Frame::start(Request& request, std::span<Value> inputs, Worker& worker) noexcept {
  request_ = &request;
  entry_.send(inputs, {}, worker);
}

bool Frame::is_stopped() const { return request_->is_stopped(); }

std::unique_ptr<Frame> FramePool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    idle_.reserve(++made_);  // So that putting it back cannot fail.
    lock.unlock();
    return std::make_unique<Frame>(*plan_, pool_);
  }
  std::unique_ptr<Frame> frame = std::move(idle_.back());
  idle_.pop_back();
  return frame;
}

void FramePool::put_back(std::unique_ptr<Frame> frame) noexcept {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(frame));
}

void FramePool::clear() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

}  // namespace troupe::actors
