#pragma once

// Matrix products, for the kernels that are made of them.

#include <optional>

#include "kernels/algorithm.hpp"
#include "kernels/cpu/onednn/primitive.hpp"

namespace troupe::kernels::cpu {

/// The form that the right-hand side of a product is brought into.
enum class Packing : std::uint8_t { none, panels, onednn };

/// The one that an engine gives large matrices of float32.
Packing packing_for(Engine engine, const Context& context);
/// Whether `a @ b` gains by packing `b` just for this one product.
Verdict pays_to_pack(const Shape& a, const Shape& b);

/// NumPy's `a @ b`, for operands whose elements change from call to call but whose shapes and
/// strides do not.
class Multiplier {
 public:
  /// Only float32 can be packed.
  explicit Multiplier(Packing packing) : packing_(packing) {}

  Tensor operator()(const Context& context, Tensor a, Tensor b);

 private:
  void with_onednn(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c);

  Packing packing_;
  std::optional<onednn::Primitive> primitive_;
};

}  // namespace troupe::kernels::cpu
