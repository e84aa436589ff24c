#pragma once

#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe {

/// Stands for the elements of a tensor that workers hold. No other tensor is a view of it.
class ResidentBuffer : public Buffer {
 public:
  /// A contiguous copy on the CPU, which lasts as long as the buffer. The first call waits for it.
  virtual const Tensor& fetch() const = 0;
  /// The tensor of its first positions along each axis.
  virtual Tensor corner(const Shape& shape) const = 0;

 protected:
  ResidentBuffer() : Buffer(nullptr, 0, Ownership::borrowed, {Device::Kind::worker}) {}
};

/// Null unless the tensor is on workers.
inline const ResidentBuffer* resident_buffer(const Tensor& tensor) {
  const Buffer* const buffer = tensor ? buffer_of(tensor).get() : nullptr;
  return buffer != nullptr && buffer->device().kind == Device::Kind::worker
             ? static_cast<const ResidentBuffer*>(buffer)
             : nullptr;
}

/// The tensor itself, unless it is on workers.
inline Tensor fetched(const Tensor& tensor) {
  const ResidentBuffer* const buffer = resident_buffer(tensor);
  return buffer != nullptr ? buffer->fetch() : tensor;
}

/// What `corner` stands for, given the whole tensor. Throws if that has no such part.
inline Tensor corner_of(const Tensor& whole, const Shape& shape) {
  if (shape == whole.shape()) return whole;
  require(shape.is_static() && !dtypes::packed.contains(whole.dtype()) &&
              std::ranges::equal(shape, whole.shape(), std::less_equal()),
          "a tensor of {} has no part of {}", whole.shape(), shape);
  return view(whole, shape, whole.strides());
}

}  // namespace troupe
