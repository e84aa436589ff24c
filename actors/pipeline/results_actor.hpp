#pragma once

#include "actors/pipeline/stage_actor.hpp"

namespace troupe::actors {

/// Calls the callbacks of streams. One that is likely to be slow gets no compute slot.
class ResultsActor final : public StageActor {
 public:
  using StageActor::StageActor;

  const char* name() const override { return "results"; }

 private:
  void prepare() noexcept override;
  bool proceed() noexcept override;

  bool is_slow_ = false;
};

}  // namespace troupe::actors
