#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>

#include "messaging/tensor/dtypes.hpp"
#include "troupe/tensor.hpp"

namespace troupe::ir {

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

// What a constant may be derived from. Products and files use that smaller or shared form as it is.

/// The float32 form of a 16-bit constant.
struct Widened {
  ConstantPtr narrow;
};

struct Transposed {
  ConstantPtr matrix;
};

/// A matrix whose rows are cut into blocks, in which each element is `(code - zero) * scale`. The
/// layout is that of MatMulNBits. Only the numbers of elements of the parts matter, not their
/// shapes.
struct QuantizedRows {
  /// A block is stored with room for a multiple of 8 codes.
  std::int64_t stored_block_size() const { return (block_size + 7) / 8 * 8; }
  std::int64_t blocks_in(std::int64_t columns) const { return (columns - 1) / block_size + 1; }

  /// Bytes, each with its first code in the lowest bits.
  ConstantPtr codes;
  /// A float for each block.
  ConstantPtr scales;
  /// A float for each block, or codes that are packed row by row. If it is null, every zero is the
  /// middle code.
  ConstantPtr zeros;
  /// 2, 4 or 8.
  std::int64_t bits;
  std::int64_t block_size;
  /// Whether a product may round its other operand to int8, block by block.
  bool allows_int8 = false;
};

using Origin = std::variant<std::monostate, Widened, Transposed, QuantizedRows>;

/// A tensor that is fixed when the graph is built. A large one is only a recipe, such as a place
/// in a file, so that a graph can be kept and rewritten without holding its weights.
class Constant {
 public:
  /// Constants up to this size are always in memory, where shape rules and passes can read them.
  static constexpr std::int64_t most_eager_elements = 64;

  explicit Constant(const Tensor& value);
  Constant(DType dtype, const Shape& shape, std::function<Tensor()> recipe, Origin origin = {});

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t byte_size() const { return troupe::byte_size(dtype_, shape_.element_count()); }

  /// Null unless it is derived in this way.
  template <class Kind>
  const Kind* origin() const {
    return std::get_if<Kind>(&origin_);
  }

  /// Null if the elements are not in memory.
  const Tensor& resident() const { return resident_; }
  /// The elements, contiguous. A recipe is followed again on every call.
  Tensor load() const { return resident_ ? resident_ : recipe_().contiguous(); }

 private:
  DType dtype_;
  Shape shape_;
  Tensor resident_;
  std::function<Tensor()> recipe_;
  Origin origin_;
};

inline ConstantPtr make_constant(const Tensor& value) { return std::make_shared<Constant>(value); }

/// Sizes, axes, indices or scales as a vector.
inline Tensor list_of(std::span<const std::int64_t> values) {
  return Tensor::of<std::int64_t>({std::ssize(values)}, values);
}
inline Tensor list_of(std::span<const float> values) {
  return Tensor::of<float>({std::ssize(values)}, values);
}

}  // namespace troupe::ir
