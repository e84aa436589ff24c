#pragma once

#include "actors/pipeline/stage_actor.hpp"

namespace troupe::actors {

/// Calls the function of a stage, or a stream's processor.
class FunctionActor final : public StageActor, private Emitter {
 public:
  using StageActor::StageActor;

  const char* name() const override { return "function stage"; }

 private:
  bool proceed() noexcept override;
  void work_on(Task& task) noexcept;
  void call_function(Token& token, StageQueue& queue);
  void call_processor(const Item& item, StageQueue& queue);
  /// The number of the stage that a route's function has named.
  std::size_t branch_named(const std::string& name) const;
  void emit(Item item) override;
  /// Throws if the stage said that it gives something else.
  Item checked(Item item) const;
};

}  // namespace troupe::actors
