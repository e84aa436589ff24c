#include "actors/nodes/frame.hpp"

#include "actors/devices/backlog.hpp"
#include "actors/devices/device_buffer.hpp"
#include "actors/nodes/control_actor.hpp"
#include "actors/nodes/execution.hpp"
#include "actors/nodes/observing/inspection.hpp"
#include "actors/nodes/shared_products.hpp"
#include "actors/nodes/sink.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

/// The sink of a body's frame. It forwards each message at once, so that a carried value can enter
/// the next iteration while the rest of this one still runs.
class Frame::Relay final : public Receiver {
 public:
  Relay(caf::actor_config& config, const Frame& frame)
      : Receiver(config, frame.plan_.sink.ports.size()), frame_(frame) {}

  const char* name() const override { return "relay"; }

 private:
  void accept(Envelope& envelope, caf::execution_unit* unit) noexcept override {
    envelope.activation = frame_.activation_;
    frame_.owner_->report(envelope, unit);
  }

  const Frame& frame_;
};

struct Frame::Unsettled {
  explicit Unsettled(GpuDevice& device) : gpu(device) {}

  GpuDevice& gpu;
  Backlog backlog;
  BriefMutex mutex;
  /// Each adopted frame holds the next as its `sibling`.
  std::unique_ptr<Frame> adopted;
  std::unique_ptr<Frame> sibling;
};

Frame::Frame(const Plan& plan, FramePool& pool)
    : plan_(plan),
      pool_(pool),
      unsettled_(plan.device->as_gpu() != nullptr
                     ? std::make_unique<Unsettled>(*plan.device->as_gpu())
                     : nullptr),
      constant_results_(plan.constant_results),
      destinations_(plan.outline->outputs.size()) {
  caf::actor_system& system = pool.threads().system();
  for (const PlanNode& node : plan.nodes) nodes_.push_back(node.spawn(actors_, *this, node));
  std::vector<Receiver*> receivers(nodes_.begin(), nodes_.end());
  if (plan.outline->is_body) {
    sink_ = spawn_into<Relay>(actors_, system, *this);
  } else {
    sink_ = spawn_into<Sink>(actors_, system, *this);
  }
  receivers.push_back(sink_);

  for (NodeActor* const node : nodes_) node->connect(receivers);
  for (const Routes& entry : plan.entries) entries_.emplace_back(entry, receivers, nullptr);
  go_ = {plan.go, receivers, nullptr};
  turn_ = {plan.turn, receivers, nullptr};
}

Frame::~Frame() {
  // Envelopes hold their senders, so in any other order a long chain would be freed recursively.
  while (!actors_.empty()) actors_.pop_back();
}

void Frame::start(Execution& execution, FunctionRef<Value(std::size_t)> input,
                  ExecutionUnit& unit) noexcept {
  execution_ = &execution;
  inspection_ = execution.inspection();
  if (execution.ticket.sweep != nullptr)
    execution.ticket.started = std::chrono::steady_clock::now();
  if (inspection_ != nullptr) {
    const Visit visit(&execution);
    unit.stamp = inspection_->start(inspection_->request());
  }
  for (std::size_t index = 0; index < entries_.size(); ++index) send(index, {input(index)}, unit);
  go_.send(constant_results_, {}, unit);
}

void Frame::start(ControlActor& owner, std::int64_t activation, ExecutionUnit& unit) noexcept {
  owner_ = &owner;
  outer_ = &owner.frame();
  execution_ = outer_->execution_;
  inspection_ = outer_->inspection_;
  activation_ = activation;
  abandoned_.store(false, std::memory_order_relaxed);
  if (!go_.empty()) go_.send(constant_results_, {}, unit);
}

void Frame::send(std::size_t input, Payload payload, ExecutionUnit& unit) const noexcept {
  entries_[input].send({&payload.value, 1}, payload, unit);
}

void Frame::send_turn(const Payload& ending, ExecutionUnit& unit) const noexcept {
  if (!turn_.empty()) turn_.send({}, ending, unit);
}

bool Frame::is_stopped() const {
  for (const Frame* frame = this; frame->outer_ != nullptr; frame = frame->outer_) {
    if (frame->abandoned_.load(std::memory_order_relaxed)) return true;
  }
  return execution_->is_stopped();
}

std::string Frame::path() const {
  if (outer_ == nullptr) return "";
  const std::string name = owner_->name_of(activation_);
  return outer_->path() + name + (name.empty() ? "" : "/");
}

Submitter Frame::submitter(ir::Placement placement) const {
  if (!unsettled_ || placement != ir::Placement::accelerator)
    return {nullptr, plan_.context, nullptr};
  return {&unsettled_->gpu, plan_.context, &unsettled_->backlog};
}

bool Frame::add_writer(const Value& value) const noexcept {
  const WorkPtr writer = writer_of(value, unsettled_->gpu);
  unsettled_->backlog.add(writer);
  return writer != nullptr;
}

void Frame::adopt(std::unique_ptr<Frame> body) noexcept {
  if (!unsettled_) return pool_.put_back(std::move(body));
  unsettled_->backlog.add(body->unsettled_->backlog);
  const std::scoped_lock lock(unsettled_->mutex);
  body->unsettled_->sibling = std::move(unsettled_->adopted);
  unsettled_->adopted = std::move(body);
}

Completion* Frame::settle_backlog() noexcept {
  GpuDevice& gpu = unsettled_->gpu;
  if (const WorkPtr work = unsettled_->backlog.unfinished()) return &gpu.poller().await(*work);
  release();
  for (Envelope& report : reports()) {
    Payload& payload = report.payload();
    if (const WorkPtr writer = writer_of(payload.value, gpu)) payload.failure = writer->failure();
  }
  return nullptr;
}

void Frame::release() noexcept {
  unsettled_->backlog.clear();
  while (std::unique_ptr<Frame> body = std::move(unsettled_->adopted)) {
    unsettled_->adopted = std::move(body->unsettled_->sibling);
    body->release();
    pool_.put_back(std::move(body));
  }
}

Payload Frame::failure_of(const PlanNode& node) const noexcept {
  return failure_of(node, [] { return std::vector<ir::Fact>(); });
}

Payload Frame::failure_of(const PlanNode& node,
                          FunctionRef<std::vector<ir::Fact>()> inputs) const noexcept try {
  return {.failure =
              std::make_shared<Error>(node.label.explain(current_error(), inputs(), path()))};
} catch (...) {
  return {.failure = current_failure()};
}

FramePool::FramePool(std::shared_ptr<const Plan> plan, ThreadPool& threads)
    : plan_(std::move(plan)),
      threads_(threads),
      shared_products_(SharedProducts::of(*plan_, threads)) {}

FramePool::~FramePool() = default;

std::unique_ptr<Frame> FramePool::take(const Plan& plan) {
  std::unique_lock lock(mutex_);
  Shelf& shelf = shelves_[&plan];
  if (shelf.idle.empty()) {
    shelf.idle.reserve(++shelf.made);  // So that putting it back cannot fail.
    lock.unlock();
    return std::make_unique<Frame>(plan, *this);
  }
  std::unique_ptr<Frame> frame = std::move(shelf.idle.back());
  shelf.idle.pop_back();
  return frame;
}

void FramePool::put_back(std::unique_ptr<Frame> frame) noexcept {
  const std::scoped_lock lock(mutex_);
  shelves_.find(&frame->plan())->second.idle.push_back(std::move(frame));
}

void FramePool::clear() {
  const std::scoped_lock lock(mutex_);
  shelves_.clear();
}

}  // namespace troupe::actors
