#include "kernels/copy.hpp"

#include <algorithm>

#include "kernels/offload.hpp"
#include "kernels/simd/simd.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/value_access.hpp"

namespace troupe::kernels {
namespace {

std::optional<std::size_t> innermost_axis(const Shape& shape, const Strides& strides) {
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 1) return axis;
  }
  return std::nullopt;
}

/// Copies 32-bit elements a matrix at a time, when the two tensors run along different axes.
bool copy_transposing(const Context& context, const Tensor& source, const Strides& from,
                      const Tensor& target) {
  const Shape& shape = target.shape();
  const Strides& to = target.strides();
  const auto across = innermost_axis(shape, from);
  const auto down = innermost_axis(shape, to);
  if (bit_width(target.dtype()) != 32 || !across || !down || across == down) return false;

  Shape matrices = shape;
  matrices[*across] = matrices[*down] = 1;
  const RowWalk walk(matrices, {to, from});
  context.for_ranges(walk.size(), shape[*across] * shape[*down],
                     [&](std::int64_t first, std::int64_t last) {
                       walk.visit_each(first, last, [&](const RowWalk::Offsets& at) {
                         cpu::simd::transpose(data_of<std::uint32_t>(source) + at[1], from[*down],
                                              data_of<std::uint32_t>(target) + at[0], to[*across],
                                              shape[*down], shape[*across]);
                       });
                     });
  return true;
}

Tensor copied(const Context& context, const Tensor& source, DType dtype, const Strides& strides) {
  Tensor result = context.allocate(dtype, source.shape(), strides);
  copy(context, source, result);
  return result;
}

}  // namespace

void copy(const Context& context, const Tensor& source, const Tensor& target) {
  if (target.size() == 0) return;
  if (context.offload != nullptr) return context.offload->copy(source, target);
  const Strides from = broadcast_strides(source.shape(), source.strides(), target.shape());
  if (copy_transposing(context, source, from, target)) return;
  const RowWalk walk(target.shape(), {target.strides(), from});
  context.for_ranges(walk.size(), 1, [&](std::int64_t first, std::int64_t last) {
    copy_rows(source, target, walk, first, last);
  });
}

void clear(const Context& context, const Tensor& target) {
  copy(context, Tensor::zeros(target.dtype(), {}), target);
}

Tensor in_layout(const Context& context, const Tensor& source, const Strides& strides) {
  if (source.strides() == strides) return source;
  if (same_layout(source.shape(), source.strides(), strides))
    return view(source, source.shape(), strides);
  return copied(context, source, source.dtype(), strides);
}

Tensor contiguous(const Context& context, const Tensor& source) {
  return source.is_contiguous() ? source : in_layout(context, source, row_major(source.shape()));
}

Tensor duplicate(const Context& context, const Tensor& source) {
  if (context.offload == nullptr) return clone(source, context.memory);
  return copied(context, source, source.dtype(), row_major(source.shape()));
}

Tensor duplicate_in_layout(const Context& context, const Tensor& source) {
  return copied(context, source, source.dtype(), layout_like(source.shape(), source));
}

Tensor reshaped(const Context& context, const Tensor& source, const Shape& shape) {
  if (const auto strides = reshaped_strides(source.shape(), source.strides(), shape)) {
    return view(source, shape, *strides);
  }
  return view(contiguous(context, source), shape, row_major(shape));
}

Tensor converted(const Context& context, const Tensor& source, DType dtype, Rounding rounding) {
  if (source.dtype() == dtype) return source;
  if (context.offload != nullptr) {
    return copied(context, source, dtype, layout_like(source.shape(), source));
  }
  const bool packs = dtypes::packed.contains(dtype);
  const Tensor dense =
      packs || !is_dense(source.shape(), source.strides()) ? contiguous(context, source) : source;
  Tensor result = context.allocate(dtype, dense.shape(), dense.strides());
  // Threads take whole groups, so that no two write to one byte.
  constexpr std::int64_t group = 4;
  context.for_ranges(
      (dense.size() + group - 1) / group, group, [&](std::int64_t first, std::int64_t last) {
        convert(dense, result, first * group, std::min(last * group, dense.size()), rounding);
      });
  return result;
}

Value for_application(const Context& context, const Value& value) {
  const auto hand_over = [&](const Tensor& tensor) {
    return buffer_of(tensor)->is_owned() ? contiguous(context, tensor) : duplicate(context, tensor);
  };
  if (value.is_tensor())
    return resident_buffer(value.tensor()) != nullptr ? value : hand_over(value.tensor());
  if (value.is_map()) return Map{hand_over(value.map().keys), hand_over(value.map().values)};
  if (value.kind() == Value::Kind::tape) {
    std::vector<Value> kept = ValueAccess::tape(value);
    for (Value& each : kept) each = for_application(context, each);
    return ValueAccess::tape_of(std::move(kept));
  }
  if (value.kind() != Value::Kind::sequence ||
      std::ranges::all_of(value.sequence(), is_presentable)) {
    return value;
  }
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : value.sequence()) tensors.push_back(hand_over(tensor));
  return Value::sequence_of(std::move(tensors));
}

Strides layout_like(const Shape& shape, const Tensor& model) {
  bool repeats = false;
  for (std::size_t axis = 0; axis < model.rank(); ++axis) {
    repeats |= model.strides()[axis] == 0 && model.shape()[axis] > 1;
  }
  if (model.is_contiguous() || repeats || model.rank() != shape.rank()) return row_major(shape);
  return strides_in_order(shape, memory_order(model.strides()));
}

}  // namespace troupe::kernels
