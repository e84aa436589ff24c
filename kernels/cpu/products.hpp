#pragma once

// Matrix products, for the kernels that are made of them.

#include <optional>

#include "kernels/cpu/onednn/weights.hpp"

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

/// A constant float32 matrix that has been packed to be the right-hand side of products. It lies in
/// panels of columns, which both oneDNN and our own code for a few rows can read.
class PackedMatrix {
 public:
  /// What happens to `x @ matrix` on its way to `y`, in this order.
  struct Epilogue {
    bool adds_bias = false;
    /// Whether it adds what `y` holds.
    bool accumulates = false;
    ops::Activation activation{};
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
      onednn::Primitive primitive;
      std::shared_ptr<const onednn::Packed> weights;
    };

    Product(const Context& context, const PackedMatrix& matrix, std::int64_t rows, bool accumulates,
            const ops::Activation& afterwards)
        : context_(&context),
          matrix_(&matrix),
          rows_(rows),
          accumulates_(accumulates),
          afterwards_(afterwards) {}

    void run_tiles(const float* x, const float* bias, float* y) const;
    void run_skinny(const float* x, const float* bias, float* y) const;

    const Context* context_;
    const PackedMatrix* matrix_;
    std::int64_t rows_;
    bool accumulates_;
    /// An activation that takes a pass of its own.
    ops::Activation afterwards_;
    /// The first serves every tile but the last. A skinny product has none.
    std::vector<Tile> tiles_;
  };

  static bool is_worth_packing(DType dtype, const Shape& shape);

  PackedMatrix(const Context& context, const Tensor& matrix);

  const Shape& shape() const { return shape_; }
  Product prepare(const Context& context, std::int64_t rows, Epilogue epilogue);

 private:
  dnnl::primitive_desc describe(const Context& context, std::int64_t rows,
                                const onednn::Layout& packed, const Epilogue& epilogue) const;

  Shape shape_;
  onednn::SharedWeights weights_;
};

}  // namespace troupe::kernels::cpu
