#pragma once

#include "kernels/context.hpp"

namespace troupe::kernels::cpu {

/// Floats with any strides.
struct Matrix {
  float* row(std::int64_t index) const { return data + index * row_stride; }
  Matrix from(std::int64_t top, std::int64_t left) const {
    return {row(top) + left * column_stride, row_stride, column_stride};
  }

  float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The last two axes of a tensor, for each place in the shape that the others broadcast to.
class MatrixStack {
 public:
  MatrixStack(const Tensor& tensor, const Shape& places)
      : MatrixStack(tensor, places, tensor.shape().slice(tensor.rank() - 2)) {}
  /// A lone row or column repeats to fill a matrix of this size.
  MatrixStack(const Tensor& tensor, const Shape& places, const Shape& size)
      : tensor_(broadcast_to(tensor, places.concat(size))) {}

  Matrix operator[](std::int64_t place) const {
    const Strides& strides = tensor_.strides();
    return {data_of<float>(tensor_) + offset_of(place), strides[strides.rank() - 2],
            strides.back()};
  }

  /// These two serve any dtype.
  const Tensor& tensor() const { return tensor_; }
  std::int64_t offset_of(std::int64_t place) const {
    std::int64_t offset = 0;
    for (std::size_t axis = tensor_.rank() - 2; axis-- > 0; place /= tensor_.shape()[axis])
      offset += place % tensor_.shape()[axis] * tensor_.strides()[axis];
    return offset;
  }

 private:
  Tensor tensor_;
};

struct Interval {
  std::int64_t size() const { return last - first; }
  /// One of `count` parts that are nearly equal.
  Interval part(std::int64_t index, std::int64_t count) const {
    return {first + size() * index / count, first + size() * (index + 1) / count};
  }
  /// Visits the fewest such parts that have up to `most` each.
  template <class Visit>
  void in_parts_of(std::int64_t most, const Visit& visit) const {
    const std::int64_t count = (size() + most - 1) / most;
    for (std::int64_t index = 0; index < count; ++index) visit(part(index, count));
  }

  std::int64_t first;
  std::int64_t last;
};

}  // namespace troupe::kernels::cpu
