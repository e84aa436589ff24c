#pragma once

#include <deque>

#include "actors/nodes/control_actor.hpp"
#include "kernels/stack.hpp"

namespace troupe::actors {

/// A Loop. Each iteration in flight has a frame, and a window bounds how many are.
///
/// An iteration starts as soon as it is known that it will run, and gets each carried value when
/// the one before reports it. Iterations retire in order. Only then are their steps stacked and
/// their failures believed, and only the oldest may have effects, so no result depends on the
/// timing. An iteration retires only when the device has finished its work.
class LoopActor : public ControlActor {
 public:
  LoopActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

  std::string name_of(std::int64_t activation) const override;

 protected:
  /// The slices of one scanned tensor.
  struct Slicer {
    Tensor at(const Tensor& data, std::int64_t index) const {
      return view(data, shape, strides, first_offset + index * step);
    }

    Shape shape;
    Strides strides;
    std::int64_t first_offset;
    std::int64_t step;
  };

  void begin(ExecutionUnit& unit) override;
  Progress advance(ExecutionUnit& unit) noexcept override;

  /// How many iterations there may be, or 0 if the first condition is false.
  std::int64_t most_iterations() const { return verdict_ == Verdict::stop ? 0 : limit_; }
  /// Empties the stacks.
  void begin_stacks();
  /// Ends a loop whose iterations have run without frames, and have filled the stacks.
  void conclude(std::int64_t iterations, std::span<const Tensor> carried);

  const ops::Loop& loop_;
  const Plan& body_;
  const Submitter device_;
  /// The carried values that have come for the iteration that is yet to start.
  std::vector<std::optional<Payload>> carried_;
  std::vector<Slicer> slicers_;
  std::vector<kernels::Stack> stacks_;

 private:
  struct Iteration {
    std::unique_ptr<Frame> frame;
    std::size_t awaited_reports;
  };

  /// Whether there is an iteration after those that have been started.
  enum class Verdict : std::uint8_t { unknown, go_on, stop };

  void receive(Envelope& report, ExecutionUnit& unit) noexcept override;

  /// Sets up the slicers, and returns the length of what they cut.
  std::int64_t begin_scans();
  void start_iteration(ExecutionUnit& unit);
  /// Checks a carried value, and leaves the failure in its place if it is wrong.
  void check_carried(std::size_t index, Payload& payload) const noexcept;
  /// Lets a carried value grow in place, if the body appends to it.
  void keep_as_cache(std::size_t index, Payload& payload) const noexcept;
  void decide(Payload& condition) noexcept;
  /// Starts no more iterations, and has those after this one skip their work.
  void give_up_after(std::int64_t iteration) noexcept;
  void retire_oldest(ExecutionUnit& unit) noexcept;
  void append_step(std::size_t stack, const Value& step);
  void set_outputs();
  /// The stacks of a loop that did not run, whose shapes have to be inferred.
  void set_empty_stacks();
  const kernels::Context& context_of(std::size_t stack) const;

  const std::size_t window_;

  std::int64_t limit_ = 0;
  std::int64_t started_ = 0;
  std::int64_t retired_ = 0;
  Verdict verdict_ = Verdict::unknown;
  bool given_up_ = false;
  /// Oldest first.
  std::deque<Iteration> in_flight_;
  /// The frames of retired iterations, which it keeps until the loop ends.
  std::vector<std::unique_ptr<Frame>> idle_;
  std::vector<Shape> kept_shapes_;
  std::vector<Tensor> slices_;
};

}  // namespace troupe::actors
