#pragma once

// Matrix products, for the kernels that are made of them.

#include <optional>

#include "kernels/cpu/onednn/primitive.hpp"

namespace troupe::kernels::cpu {

/// NumPy's `a @ b`, for operands whose elements change from call to call but whose shapes and
/// strides do not.
class Multiplier {
 public:
  explicit Multiplier(Engine engine) : engine_(engine) {}

  Tensor operator()(const Context& context, Tensor a, Tensor b);

 private:
  void with_onednn(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c);

  Engine engine_;
  std::optional<onednn::Primitive> primitive_;
};

}  // namespace troupe::kernels::cpu
