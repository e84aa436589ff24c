#pragma once

#include "kernels/context.hpp"
#include "messaging/tensor/minifloat.hpp"
#include "troupe/value.hpp"

namespace troupe::kernels {

/// Copies `source`, broadcast if need be, into `target`. Both may have any strides.
void copy(const Context& context, const Tensor& source, const Tensor& target);

/// Sets every element to zero, or to the empty string.
void clear(const Context& context, const Tensor& target);

/// `source` with exactly these dense strides; a copy only if its elements lie otherwise.
Tensor in_layout(const Context& context, const Tensor& source, const Strides& strides);
Tensor contiguous(const Context& context, const Tensor& source);

/// A contiguous copy that shares nothing with `source`.
Tensor duplicate(const Context& context, const Tensor& source);
/// The same, with the axes in the same order in memory.
Tensor duplicate_in_layout(const Context& context, const Tensor& source);

/// `source` under another shape; a copy only if its strides require it.
Tensor reshaped(const Context& context, const Tensor& source, const Shape& shape);

/// `source` as another dtype, in the same layout if it is dense.
Tensor converted(const Context& context, const Tensor& source, DType dtype, Rounding rounding = {});

/// `value` as the application gets it: contiguous, and not in memory that was only lent to us.
Value for_application(const Context& context, const Value& value);

/// Dense strides for `shape` that order its axes in memory as `model` orders its own.
Strides layout_like(const Shape& shape, const Tensor& model);

}  // namespace troupe::kernels
