#pragma once

#include "actors/nodes/kernel_actor.hpp"
#include "actors/nodes/sweep.hpp"

namespace troupe::actors {

/// A product with constant weights. In company, it has a sweep compute its rows with
/// those of other frames, and fires a second time when that is done.
class ProductActor final : public KernelActor {
 public:
  ProductActor(caf::actor_config& config, Frame& frame, const PlanNode& node);

 private:
  void fire(ExecutionUnit& unit) noexcept override;
  /// Null if the request shares nothing.
  Sweep* sweep() const;
  bool has_company() const;
  /// For a call that is prepared. If it says so, the actor must do nothing more.
  bool joins(ExecutionUnit& unit) noexcept;
  /// A lap's weights push the frames out of the cache. This brings back the actors that are to run
  /// next: first each actor, and one product later what it points to.
  void look_ahead() const;
  void resume_served(ExecutionUnit& unit) noexcept;

  Share share_;
  bool is_waiting_ = false;
};

}  // namespace troupe::actors
