#pragma once

#include "kernels/cpu/onednn/weights.hpp"

namespace troupe::kernels::cpu::onednn {

/// A constant float32 matrix that has been packed to be the right-hand side of products.
class PackedMatrix {
 public:
  /// What happens to `x @ matrix` on its way to `y`, in this order.
  struct Epilogue {
    bool adds_bias = false;
    /// Whether it adds what `y` holds.
    bool accumulates = false;
  };

  /// The product for some number of rows. One thread at a time may use it or its copies, while the
  /// matrix lasts.
  class Product {
   public:
    /// All three are contiguous. `bias` is null unless the epilogue adds one.
    void run(const float* x, const float* bias, float* y) const;

   private:
    friend class PackedMatrix;
    struct Tile {
      Primitive primitive;
      std::shared_ptr<const Packed> weights;
    };

    Product(const PackedMatrix& matrix, std::int64_t rows) : matrix_(&matrix), rows_(rows) {}

    const PackedMatrix* matrix_;
    std::int64_t rows_;
    /// The first serves every tile but the last.
    std::vector<Tile> tiles_;
  };

  PackedMatrix(const Context& context, const Tensor& matrix);

  const Shape& shape() const { return shape_; }
  Product prepare(const Context& context, std::int64_t rows, const Epilogue& epilogue);

 private:
  dnnl::primitive_desc describe(const Context& context, std::int64_t rows, const Layout& packed,
                                const Epilogue& epilogue) const;

  Shape shape_;
  SharedWeights weights_;
};

}  // namespace troupe::kernels::cpu::onednn
