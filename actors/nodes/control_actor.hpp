#pragma once

#include <caf/intrusive/lifo_inbox.hpp>

#include "actors/nodes/node_actor.hpp"

namespace troupe::actors {

/// Whether a tensor of one element is not zero.
bool is_true(const Value& condition);

/// A node that runs its bodies in frames of their own. It starts when its inputs have come, like
/// any other, and then wakes for each report from those frames until they are all quiet.
///
/// A captured input that is a failure goes into the body like a value. It thus matters only if a
/// node that runs reads it, which is what lets work be hoisted out of a loop that may not run.
class ControlActor : public NodeActor, private Waiter {
 public:
  ControlActor(caf::actor_config& config, Frame& frame, const PlanNode& node,
               std::size_t first_captured_input);

  /// Takes a message that reached the sink of one of its frames. Any thread may call it.
  void report(Envelope& envelope, caf::execution_unit* unit) noexcept;

  /// What errors call an iteration or a branch.
  virtual std::string name_of(std::int64_t activation) const = 0;

 protected:
  enum class Progress : std::uint8_t { waiting, yielding, finished };

  /// Called if none of the node's own inputs is an ending. If it throws, the node fails.
  virtual void begin(ExecutionUnit& unit) = 0;
  virtual void receive(Envelope& report, ExecutionUnit& unit) noexcept = 0;
  /// Called after `begin` and after each batch of reports. When it has finished, no frame is in
  /// use, and it has set either the outputs or the ending.
  virtual Progress advance(ExecutionUnit& unit) noexcept = 0;

  /// Whether `work` is done. If not, `advance` will be called when it is. One piece of work can be
  /// awaited at a time, and the actor must not finish meanwhile.
  bool is_done(Completion& work) noexcept;
  /// The same for all that a quiet frame has left with its device.
  bool has_settled(Frame& body) noexcept {
    while (Completion* const work = body.settle()) {
      if (!is_done(*work)) return false;
    }
    return !awaits_work_;
  }

  std::vector<Payload> inputs;
  std::vector<Value> outputs;
  Payload ending;

 private:
  struct Reports {
    using mapped_type = caf::mailbox_element;
    using unique_pointer = caf::mailbox_element_ptr;
  };

  void fire(ExecutionUnit& unit) noexcept final;
  bool start(ExecutionUnit& unit) noexcept;
  void read_report(Envelope& report, ExecutionUnit& unit) noexcept;
  void finish(ExecutionUnit& unit) noexcept;
  void wake(ExecutionUnit* /*unit*/) noexcept final { report(alarm_, nullptr); }

  std::size_t first_captured_input_;
  bool running_ = false;
  /// The report that says that awaited work is done.
  Envelope alarm_;
  bool awaits_work_ = false;
  /// The report that ended its wait, which saves that one a trip through the inbox.
  Envelope* first_report_ = nullptr;
  /// Blocked while the actor waits. Whoever unblocks it schedules the actor.
  caf::intrusive::lifo_inbox<Reports> reports_;
};

}  // namespace troupe::actors
