#pragma once

#include <cstdint>

#include "troupe/dtype.hpp"

// Operators on sequences of tensors, and on optional values.
namespace troupe::ops {

struct ConcatFromSequence {
  std::int64_t axis = 0;
  bool new_axis = false;
};
struct SequenceAt {};
struct SequenceConstruct {};
struct SequenceEmpty {
  DType dtype = DType::float32;
};
struct SequenceErase {};
struct SequenceInsert {};
struct SequenceLength {};
struct SplitToSequence {
  std::int64_t axis = 0;
  bool keepdims = true;
};

struct Optional {
  /// With no input, what it would have held: a tensor of this dtype, or a sequence of them.
  DType dtype = DType::float32;
  bool sequence = false;
};
struct OptionalGetElement {};
struct OptionalHasElement {};

}  // namespace troupe::ops
