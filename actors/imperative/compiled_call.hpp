#pragma once

#include "actors/model/runtime_core.hpp"
#include "actors/nodes/frame.hpp"

namespace troupe::actors {

/// What an imperative call runs: a graph, mostly of one node, compiled for the types of its inputs.
/// Calls that are alike share one, with its frames and what their kernels have prepared.
///
/// Callers read its first members, compute threads write its frames, and both count references to
/// it, so each of those has its own cache lines.
class alignas(64) CompiledCall {
 public:
  /// The caller holds a pass of the runtime's gate.
  CompiledCall(RuntimeCore& runtime, const ir::Graph& graph, const CompileOptions& options);

  /// Where an output of this type is left.
  Device device_of(const Type& type) const;

  /// The last node, which gives the outputs.
  const ir::NodeLabel label;
  const std::vector<Type> outputs;
  /// Whether every output's shape is known.
  const bool is_settled;
  const Device device;
  const bool outputs_stay;
  const std::shared_ptr<const Plan> plan;
  alignas(64) FramePool frames;
};

inline bool is_settled(const Type& type) {
  return type.kind != Value::Kind::tensor || (type.shape && type.shape->is_static());
}

}  // namespace troupe::actors
