#pragma once

#include "troupe/value.hpp"

namespace troupe {

/// What the runtime may do with a value, beyond the public API.
struct ValueAccess {
  static const Tensor& tensor_or_null(const Value& value) { return value.tensor_; }
  /// Moves the tensor out, so that a sole owner stays one. Null for any other value.
  static Tensor take_tensor(Value& value) { return std::move(value.tensor_); }
  /// The tensors of a sequence, for changing. The list is copied first if anyone else holds it.
  static std::vector<Tensor>& edit_sequence(Value& value);
};

}  // namespace troupe
