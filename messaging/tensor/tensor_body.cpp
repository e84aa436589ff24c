#include "messaging/tensor/tensor_body.hpp"

#include <algorithm>

#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/resident.hpp"
#include "messaging/tensor/spare_tensors.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"
#include "support/machine.hpp"

namespace troupe {
namespace {

BufferRef buffer_for(BufferPool& pool, DType dtype, const Shape& shape) {
  require(dtypes::all.contains(dtype), "a tensor needs a dtype");
  require(shape.is_static(), "a tensor cannot have the shape {}", shape);
  const std::int64_t count = shape.element_count();
  const std::size_t bytes = byte_size(dtype, count);
  if (dtype != DType::string) return pool.allocate(bytes);
  if (bytes > usable_memory()) fail(ErrorCode::out_of_memory, "cannot allocate {} strings", count);
  return string_buffer(pool, count);
}

/// For a shape that is not empty. Every allocation asks, so it makes no strides to compare with.
bool is_row_major(const Shape& shape, const Strides& strides) {
  std::int64_t step = 1;
  for (std::size_t axis = shape.rank(); axis-- > 0;
       step *= std::max<std::int64_t>(shape[axis], 1)) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
  }
  return true;
}

}  // namespace

Tensor TensorAccess::make(DType dtype, const Shape& shape, const Strides& strides, BufferRef buffer,
                          std::byte* data) {
  const std::int64_t size = shape.element_count();
  Tensor tensor;
  tensor.body_ = new (spares::take_memory(sizeof(Tensor::Body)))
      Tensor::Body{.dtype = dtype,
                   .contiguous = size == 0 || is_row_major(shape, strides),
                   .size = size,
                   .data = data,
                   .buffer = std::move(buffer),
                   .shape = shape,
                   .strides = strides};
  return tensor;
}

Tensor tensor_over(BufferRef buffer, DType dtype, const Shape& shape, const Strides& strides) {
  std::byte* const data = buffer->data();
  return TensorAccess::make(dtype, shape, strides, std::move(buffer), data);
}

Tensor allocate(BufferPool& pool, DType dtype, const Shape& shape) {
  if (Tensor::Body* const spare = spares::take(pool, dtype, shape))
    return TensorAccess::adopt(spare);
  BufferRef buffer = buffer_for(pool, dtype, shape);
  const bool can_be_spare = dtype != DType::string && buffer->size() <= spares::most_bytes;
  Tensor tensor = tensor_over(std::move(buffer), dtype, shape, row_major(shape));
  if (can_be_spare) TensorAccess::body(tensor)->spare_of = &pool;
  return tensor;
}

Tensor allocate(BufferPool& pool, DType dtype, const Shape& shape, const Strides& strides) {
  return tensor_over(buffer_for(pool, dtype, shape), dtype, shape, strides);
}

Tensor integer_scalar(BufferPool& pool, std::int64_t value) {
  Tensor tensor = allocate(pool, DType::int64, {});
  *data_of<std::int64_t>(tensor) = value;
  return tensor;
}

Tensor outline(DType dtype, const Shape& shape) {
  return TensorAccess::make(dtype, shape, row_major(shape), {}, nullptr);
}

Tensor view(const Tensor& base, const Shape& shape, const Strides& strides, std::int64_t offset) {
  const auto width = static_cast<std::int64_t>(byte_width(base.dtype()));
  return TensorAccess::make(base.dtype(), shape, strides, buffer_of(base),
                            data_of(base) + (shape.element_count() == 0 ? 0 : offset * width));
}

Tensor narrow(const Tensor& base, std::size_t axis, std::int64_t start, std::int64_t length) {
  Shape shape = base.shape();
  shape[axis] = length;
  return view(base, shape, base.strides(), start * base.strides()[axis]);
}

Tensor broadcast_to(const Tensor& base, const Shape& shape) {
  return view(base, shape, broadcast_strides(base.shape(), base.strides(), shape));
}

Tensor transposed(const Tensor& base, const Shape& order) {
  return view(base, permuted(base.shape(), order), permuted(base.strides(), order));
}

void copy_rows(const Tensor& source, const Tensor& target, const RowWalk& walk, std::int64_t first,
               std::int64_t last) {
  const std::int64_t to_step = walk.steps()[0];
  const std::int64_t from_step = walk.steps()[1];
  dispatch_width(source.dtype(), [&]<class T>() {
    walk.visit_runs(
        first, last, [&](const RowWalk::Offsets& offsets, std::int64_t length, std::int64_t rows) {
          T* to = data_of<T>(target) + offsets[0];
          const T* from = data_of<T>(source) + offsets[1];
          for (; rows > 0; --rows, to += walk.row_steps()[0], from += walk.row_steps()[1]) {
            if (to_step == 1 && from_step == 1) {
              std::copy_n(from, length, to);
            } else if (to_step == 1 && from_step == 0) {
              std::fill_n(to, length, *from);
            } else {
              for (std::int64_t i = 0; i < length; ++i) to[i * to_step] = from[i * from_step];
            }
          }
        });
  });
}

void require_on_host(const Tensor& tensor) {
  require(is_on_host(tensor), "the tensor is on {}; Runtime::transfer brings it to the cpu",
          to_string(tensor.device()));
}

Tensor clone(const Tensor& source, BufferPool& pool) {
  if (resident_buffer(source) != nullptr) return clone(fetched(source), pool);
  require_on_host(source);
  Tensor copy = allocate(pool, source.dtype(), source.shape());
  if (dtypes::packed.contains(source.dtype())) {
    std::ranges::copy(source.bytes(), data_of(copy));
  } else {
    copy_rows(source, copy, RowWalk(source.shape(), {copy.strides(), source.strides()}), 0,
              source.size());
  }
  return copy;
}

}  // namespace troupe
