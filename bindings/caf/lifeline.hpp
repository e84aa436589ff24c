#pragma once

#include "troupe/pipeline.hpp"

namespace troupe::bindings {

/// Keeps a pipeline alive, and learns when it stops. It is an empty stream whose callback owns the
/// pipeline. Letting go therefore never blocks: a pipeline that is destroyed in one of its own
/// callbacks does not wait for its stages.
class Lifeline {
 public:
  explicit Lifeline(const std::shared_ptr<const Pipeline>& pipeline);
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline() { stream_.cancel(); }

  /// It succeeds if the pipeline is closed, and fails if its runtime shuts down.
  const Event stopped;

 private:
  const PipelineStream stream_;
};

}  // namespace troupe::bindings
