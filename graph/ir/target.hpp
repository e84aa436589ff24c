#pragma once

#include <cstdint>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// Whether a float32 node runs in 16 bits when the model's precision is f16 or bf16.
enum class Halves : std::uint8_t {
  /// Its results need the range or the digits of float32.
  never,
  /// If all of its float inputs, constants aside, are in 16 bits already.
  follow,
  /// It gains enough to pay for converting its inputs.
  always,
};

/// What passes need to know of an accelerator's kernels.
class Target {
 public:
  virtual ~Target() = default;

  /// It is asked only of nodes whose values are all tensors of `dtypes::accelerated`. A float32
  /// node that it supports must be supported in 16 bits too, unless its policy is `never`.
  virtual bool supports(const Node& node) const = 0;
  /// For an operator of which it supports some node.
  virtual Halves halves(const OpDef& def) const = 0;
};

/// Whether it is a tensor that an accelerator can hold.
inline bool can_be_offloaded(const Type& type) {
  return type.kind == Value::Kind::tensor && !type.optional &&
         dtypes::accelerated.contains(type.dtype);
}

inline bool asks_for_cpu(const Node& node) {
  return node.op.engine() != Engine::any && node.op.engine() != Engine::cuda;
}

}  // namespace troupe::ir
