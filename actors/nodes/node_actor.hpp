#pragma once

#include "actors/nodes/frame.hpp"
#include "actors/scheduler/spawn.hpp"
#include "actors/scheduler/thread_pool.hpp"

namespace troupe::actors {

class Probe;

/// One node of one frame.
class NodeActor : public LeanActor {
 public:
  NodeActor(caf::actor_config& config, Frame& frame, const PlanNode& node);
  ~NodeActor() override;

  void connect(std::span<Receiver* const> actors) { outbox_ = {node_.routes, actors, ctrl()}; }

  const char* name() const final { return node_.op.def().name.data(); }
  Frame& frame() const { return frame_; }
  /// Has the CPU fetch what the actor points to. Another thread may be running it.
  virtual void prefetch();

 protected:
  static constexpr std::chrono::microseconds worth_timing{2};

  const PlanNode& planned() const { return node_; }
  void prefetch_receivers() const { outbox_.prefetch_receivers(); }

  /// Call first whenever the actor is resumed. A failure among the inputs from `first_lazy_input`
  /// on does not keep the node from running.
  void observe(ExecutionUnit& unit, std::size_t first_lazy_input = signal) noexcept {
    if (frame_.inspection() != nullptr) [[unlikely]] {
      open_probe(unit, first_lazy_input);
    }
  }
  /// Null unless something is watching this run.
  Probe* probe() const;
  /// Tells whatever is watching of the node's commands for an accelerator.
  void note_work(WorkPtr work) const noexcept;

  /// Passes each input that has come to `bind`. If any is a failure or was skipped, returns that.
  template <class Bind>
  Payload open_mail(const Bind& bind) {
    Payload ending;
    for (Envelope& envelope : mailbox()) {
      Payload& payload = envelope.payload();
      if (!payload.has_value()) {
        ending.absorb(std::exchange(payload, {}));
      } else if (envelope.input != signal) {
        bind(envelope.input, std::move(payload.value));
      }
    }
    return ending;
  }

  /// Runs `body`, and keeps `cost` up to date.
  template <class Body>
  void run_timed(bool is_new, const Body& body) {
    // Reading the clock would double the cost of the cheapest kernels, so those are only sampled.
    constexpr unsigned runs_per_sample = 64;
    if (!is_new && cost < worth_timing && ++runs_ % runs_per_sample != 0) return body();
    const auto start = std::chrono::steady_clock::now();
    body();
    cost = std::chrono::steady_clock::now() - start;
  }

  /// Sends the outputs on, or `ending` in their place. It must be the last thing the actor does.
  void send(std::span<Value> outputs, const Payload& ending, ExecutionUnit& unit) const noexcept {
    if (frame_.inspection() != nullptr) [[unlikely]] {
      return send_observed(outputs, ending, unit);
    }
    deliver(outputs, ending, unit);
  }

 private:
  void open_probe(ExecutionUnit& unit, std::size_t first_lazy_input) noexcept;
  void send_observed(std::span<Value> outputs, const Payload& ending,
                     ExecutionUnit& unit) const noexcept;
  void deliver(std::span<Value> outputs, const Payload& ending,
               ExecutionUnit& unit) const noexcept {
    for (const std::size_t output : unread_) outputs[output] = {};
    outbox_.send(outputs, ending, unit);
  }

  Frame& frame_;
  const PlanNode& node_;
  /// Asking the plan would miss the cache.
  std::span<const std::size_t> unread_;
  Outbox outbox_;
  unsigned runs_ = 0;
  /// Made when the node is first watched.
  std::unique_ptr<Probe> probe_;
};

/// An `ActorFactory`.
template <class Actor>
NodeActor* spawn_node(std::vector<caf::strong_actor_ptr>& owned, Frame& frame,
                      const PlanNode& node) {
  return spawn_into<Actor>(owned, frame.pool().threads().system(), frame, node);
}

}  // namespace troupe::actors
