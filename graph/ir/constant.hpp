#pragma once

#include <functional>
#include <memory>
#include <span>

#include "messaging/tensor/dtypes.hpp"
#include "troupe/tensor.hpp"

namespace troupe::ir {

/// A tensor that is fixed when the graph is built. A large one is only a recipe, such as a place
/// in a file, so that a graph can be kept and rewritten without holding its weights.
class Constant {
 public:
  /// Constants up to this size are always in memory, where shape rules and passes can read them.
  static constexpr std::int64_t most_eager_elements = 64;

  explicit Constant(const Tensor& value);
  Constant(DType dtype, const Shape& shape, std::function<Tensor()> recipe);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t byte_size() const { return troupe::byte_size(dtype_, shape_.element_count()); }

  /// Null if the elements are not in memory.
  const Tensor& resident() const { return resident_; }
  /// The elements, contiguous. A recipe is followed again on every call.
  Tensor load() const { return resident_ ? resident_ : recipe_().contiguous(); }

 private:
  DType dtype_;
  Shape shape_;
  Tensor resident_;
  std::function<Tensor()> recipe_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

inline ConstantPtr make_constant(const Tensor& value) { return std::make_shared<Constant>(value); }

/// A constant in another dtype, to which it is cast whenever it is loaded.
inline ConstantPtr cast_lazily(const ConstantPtr& given, DType dtype) {
  return std::make_shared<Constant>(dtype, given->shape(),
                                    [=] { return given->load().cast(dtype); });
}

/// Sizes, axes, indices or scales as a vector.
inline Tensor list_of(std::span<const std::int64_t> values) {
  return Tensor::of<std::int64_t>({std::ssize(values)}, values);
}
inline Tensor list_of(std::span<const float> values) {
  return Tensor::of<float>({std::ssize(values)}, values);
}

}  // namespace troupe::ir
