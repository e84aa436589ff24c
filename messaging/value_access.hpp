#pragma once

#include "troupe/value.hpp"

namespace troupe {

/// What the runtime may do with a value, beyond the public API.
struct ValueAccess {
  /// The tensors of a sequence, for changing. The list is copied first if anyone else holds it.
  static std::vector<Tensor>& edit_sequence(Value& value);
};

}  // namespace troupe
