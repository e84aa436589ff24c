#pragma once

#include "actors/pipeline/stage_actor.hpp"

namespace troupe::actors {

/// Calls the callbacks of streams.
class ResultsActor final : public StageActor {
 public:
  using StageActor::StageActor;

  const char* name() const override { return "results"; }

 private:
  bool proceed() noexcept override;
};

}  // namespace troupe::actors
