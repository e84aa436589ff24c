#pragma once

// What follows a convolution or a matrix product: `activation(product + bias + residual)`.

#include "graph/ir/internal_ops.hpp"
#include "kernels/call.hpp"
#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu {

/// Applies the call's residual, if it has one, and `activation`, as passes of their own.
Tensor finish_product(const Call& call, Tensor product, const ops::Activation& activation);
/// The same for this residual, which may be null.
Tensor finish_product(const Context& context, Tensor product, const Tensor& residual,
                      const ops::Activation& activation);

/// Gives a product of float32 its destination, and does whatever the product leaves undone. Only a
/// product that takes a narrow `simd::Finish` may have a result or a residual of bfloat16.
class Epilogue {
 public:
  static Epilogue of_matrices(const Call& call, const Shape& product,
                              const ops::Activation& activation);
  /// The product has its channels last.
  static Epilogue of_images(const Call& call, const Shape& product,
                            const ops::Activation& activation);

  /// The same, with the residual and the activation in passes of their own.
  Epilogue apart() const;

  /// Whether the product adds the residual. One that is larger than it takes a pass of its own.
  bool accumulates() const { return accumulates_; }

  /// Sets the call's output, by way of our own vector code.
  void run(Call& call, FunctionRef<void(const simd::Finish&)> multiply) const;
  /// The same by way of oneDNN, which finds the residual in `y` and leaves the activation to us.
  /// `bias` may be null.
  void run_in_place(Call& call, FunctionRef<void(const float* bias, void* y)> multiply) const;

 private:
  Epilogue(const Call& call, const Shape& product, const Strides& strides, std::int64_t columns,
           const ops::Activation& activation);

  /// The residual itself, if nobody else needs it.
  Tensor destination(Call& call) const;
  void conclude(Call& call, Tensor y) const;

  Shape product_;
  Strides strides_;
  ops::Activation activation_;
  bool fuses_;
  bool accumulates_;
  /// Without its pointers.
  simd::Finish finish_;
};

/// Has `finish` write to `y`, which is float32 or bfloat16.
void aim_at(const Tensor& y, simd::Finish& finish);

/// `simd::Finish::streams` for a call's product.
bool outgrows_cache(const Call& call);

/// For rows of that many columns. It has no pointers yet.
simd::Finish finish_with(const ops::Activation& activation, std::int64_t columns);

}  // namespace troupe::kernels::cpu
