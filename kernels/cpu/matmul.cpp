#include <algorithm>

#include "graph/ops/products.hpp"
#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/epilogue.hpp"
#include "kernels/cpu/kernel.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/onednn/weights.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "messaging/strides.hpp"

namespace troupe::cpu {
namespace {

using onednn::Layout;

/// A right-hand matrix up to this size stays in the first-level cache, and oneDNN would spend more
/// on the call than it saves.
constexpr std::int64_t most_small_elements = 64 * 64;

/// oneDNN compiles code for each number of rows. Longer inputs are cut into tiles of this many and
/// a remainder, which bounds how many versions there can be.
constexpr std::int64_t tile_rows = 512;
constexpr std::int64_t typical_rows = 128;

Tensor flipped(const Tensor& matrix, bool flip) {
  return flip ? transposed(matrix, {1, 0}) : matrix;
}

template <class T>
void multiply_plainly(const T* a, const Strides& a_strides, const T* b, T* c, std::int64_t rows,
                      std::int64_t depth, std::int64_t columns) {
  // Unsigned arithmetic wraps around, as integer tensors do.
  using Wide = std::conditional_t<std::is_floating_point_v<T>, T, std::uint64_t>;
  for (std::int64_t row = 0; row < rows; ++row, c += columns) {
    std::fill_n(c, columns, T{});
    for (std::int64_t k = 0; k < depth; ++k) {
      const auto factor = static_cast<Wide>(+a[row * a_strides[0] + k * a_strides[1]]);
      for (std::int64_t column = 0; column < columns; ++column) {
        c[column] = static_cast<T>(c[column] + factor * b[k * columns + column]);
      }
    }
  }
}

/// NumPy's `a @ b`, for operands that change from call to call.
class Multiplier {
 public:
  Tensor operator()(const Context& context, Tensor a, Tensor b) {
    const Shape shape = ir::matmul_shape(a.shape(), b.shape());
    Tensor c = context.allocate(a.dtype(), shape);
    if (b.rank() == 1) b = reshaped(context, b, {b.size(), 1});
    if (b.rank() == 2) {
      a = reshaped(context, a,
                   {a.shape().slice(0, a.rank() - 1).element_count(), a.shape().back()});
    } else if (a.rank() == 1) {
      a = reshaped(context, a, {1, a.size()});
    }
    const Shape stack = ir::matmul_shape(a.shape(), b.shape());
    const bool large = b.shape().slice(b.rank() - 2).element_count() > most_small_elements;
    if (large && c.size() > 0 && c.dtype() == DType::float32) {
      with_onednn(context, a, b, c.reshape(stack));
    } else {
      by_matrix(context, a, contiguous(context, b), c.reshape(stack));
    }
    return c;
  }

 private:
  void with_onednn(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c) {
    // oneDNN wants equal ranks, and is fast on dense matrices in either order.
    const auto operand = [&](const Tensor& given) {
      Shape shape = Shape::filled(c.rank() - given.rank(), 1).concat(given.shape());
      AxisOrder order = memory_order(row_major(Shape::filled(c.rank(), 2)));
      if (given.strides().back() != 1) std::swap(order[c.rank() - 2], order[c.rank() - 1]);
      return in_layout(context, reshaped(context, given, shape), strides_in_order(shape, order));
    };
    const auto layout = [](const Tensor& of) {
      return onednn::layout_of(of.shape(), of.strides());
    };
    const Tensor left = operand(a);
    const Tensor right = operand(b);
    if (!primitive_) {
      primitive_.emplace(context, dnnl::matmul::primitive_desc(
                                      onednn::engine(context), layout(left), layout(right),
                                      onednn::layout_of(c.shape(), row_major(c.shape())),
                                      onednn::product_attributes(context, false, {})));
    }
    primitive_->run({{DNNL_ARG_SRC, data_of(left)},
                     {DNNL_ARG_WEIGHTS, data_of(right)},
                     {DNNL_ARG_DST, data_of(c)}});
  }

  static void by_matrix(const Context& context, const Tensor& a, const Tensor& b, const Tensor& c) {
    const Shape batch = c.shape().slice(0, c.rank() - 2);
    const auto batch_strides = [&](const Tensor& of) {
      return broadcast_strides(of.shape().slice(0, of.rank() - 2), of.strides(), batch);
    };
    const RowWalk matrices(batch, {batch_strides(c), batch_strides(a), batch_strides(b)});
    const Strides a_strides = a.strides().slice(a.rank() - 2);
    const std::int64_t rows = c.shape()[c.rank() - 2];
    const std::int64_t depth = a.shape().back();
    const std::int64_t columns = c.shape().back();

    const auto multiply_rows = [&](const RowWalk::Offsets& at, std::int64_t row,
                                   std::int64_t count) {
      dispatch(NumberTypes{}, c.dtype(), [&]<class T>() {
        const T* const left = data_of<T>(a) + at[1] + row * a_strides[0];
        T* const out = data_of<T>(c) + at[0] + row * columns;
        if constexpr (std::is_same_v<T, float>) {
          simd::multiply({left, a_strides[0], a_strides[1], data_of<T>(b) + at[2], columns, out,
                          columns, count, depth, columns});
        } else {
          multiply_plainly(left, a_strides, data_of<T>(b) + at[2], out, count, depth, columns);
        }
      });
    };
    context.for_ranges(
        matrices.size() * rows, depth * columns / 4 + 1,
        [&](std::int64_t first, std::int64_t last) {
          matrices.visit_each(first / rows, (last - 1) / rows + 1, [&](const RowWalk::Offsets& at) {
            const std::int64_t count = std::min(rows - first % rows, last - first);
            multiply_rows(at, first % rows, count);
            first += count;
          });
        });
  }

  std::optional<onednn::Primitive> primitive_;
};

Step prepare_unpacked(const ops::FusedMatMul& op) {
  return [op, multiply = Multiplier()](Call& call) mutable {
    Tensor product =
        multiply(call.context(), call.input(0), flipped(call.input(1), op.weights_transposed));
    if (call.has(bias_input)) {
      product =
          Arithmetic(call.context())(Formula::add, std::move(product), call.input(bias_input));
    }
    call.set_output(0, finish_product(call, std::move(product), op.activation));
  };
}

Step prepare_gemm(Call& /*call*/) {
  return [multiply = Multiplier()](Call& call) mutable {
    const auto& op = call.op<ops::Gemm>();
    const Arithmetic math(call.context());
    const auto scaled = [&](Tensor x, float factor) {
      if (factor == 1) return x;
      const DType dtype = x.dtype();
      if (is_integer(dtype)) x = converted(call.context(), x, DType::float64);
      return converted(call.context(), math(Formula::mul, std::move(x), factor), dtype);
    };
    Tensor y = scaled(multiply(call.context(), flipped(call.input(0), op.trans_a),
                               flipped(call.input(1), op.trans_b)),
                      op.alpha);
    if (call.has(2) && op.beta != 0)
      y = math(Formula::add, std::move(y), scaled(call.input(2), op.beta));
    call.set_output(0, std::move(y));
  };
}

/// A product with a constant matrix that has been packed.
class PackedProduct {
 public:
  PackedProduct(Blueprint& blueprint, const ops::FusedMatMul& op)
      : PackedProduct(blueprint, op, flipped(blueprint.absorb(1), op.weights_transposed)) {}

  Step prepare(const Call& call) {
    const Shape product = ir::matmul_shape(call.input(0).shape(), {depth_, columns_});
    // A residual that is larger than the product has to be added afterwards.
    const bool fuses = product == call.output_shape();
    const std::int64_t rows = product.element_count() / columns_;
    const auto tile_of = [&](std::int64_t count) -> std::optional<Tile> {
      if (count == 0) return std::nullopt;
      const auto choice = weights_.choose(call.context(), [&](const Layout& packed) {
        return describe(call.context(), count, packed, call.has(bias_input),
                        fuses && call.has(residual_input), fuses ? activation_ : ops::Activation{});
      });
      return Tile{onednn::Primitive(call.context(), choice.description), choice.weights};
    };

    return [this, product, fuses, rows, whole = tile_of(rows < tile_rows ? 0 : tile_rows),
            rest = tile_of(rows % tile_rows)](Call& each) {
      const Tensor x = contiguous(each.context(), each.input(0));
      Tensor y = fuses ? product_destination(each, row_major(product))
                       : each.context().allocate(DType::float32, product);
      const Tensor bias =
          each.has(bias_input) ? contiguous(each.context(), each.input(bias_input)) : Tensor();
      for (std::int64_t row = 0; row < rows; row += tile_rows) {
        const Tile& tile = (row + tile_rows <= rows ? whole : rest).value();
        tile.primitive.run({{DNNL_ARG_SRC, data_of<float>(x) + row * depth_},
                            {DNNL_ARG_WEIGHTS, tile.weights->buffer->data()},
                            {DNNL_ARG_BIAS, bias ? data_of(bias) : nullptr},
                            {DNNL_ARG_DST, data_of<float>(y) + row * columns_}});
      }
      each.set_output(0, fuses ? std::move(y) : finish_product(each, std::move(y), activation_));
    };
  }

 private:
  struct Tile {
    onednn::Primitive primitive;
    std::shared_ptr<const onednn::Packed> weights;
  };

  PackedProduct(const Blueprint& blueprint, const ops::FusedMatMul& op, const Tensor& matrix)
      : activation_(op.activation),
        depth_(matrix.shape()[0]),
        columns_(matrix.shape()[1]),
        weights_(blueprint.context(), matrix, onednn::layout_of(matrix.shape(), matrix.strides()),
                 describe(blueprint.context(), typical_rows, onednn::any_layout(matrix.shape()),
                          false, false, {})
                     .weights_desc(0)) {}

  dnnl::primitive_desc describe(const Context& context, std::int64_t rows, const Layout& packed,
                                bool has_bias, bool accumulates,
                                const ops::Activation& activation) const {
    const auto matrix = [](std::int64_t height, std::int64_t width) {
      return onednn::layout_of({height, width}, {width, 1});
    };
    return dnnl::matmul::primitive_desc(
        onednn::engine(context), matrix(rows, depth_), packed,
        has_bias ? matrix(1, columns_) : Layout(), matrix(rows, columns_),
        onednn::product_attributes(context, accumulates, activation), true);
  }

  ops::Activation activation_;
  std::int64_t depth_;
  std::int64_t columns_;
  onednn::SharedWeights weights_;
};

bool is_worth_packing(const ir::Edge* weights) {
  return weights != nullptr && weights->constant && weights->type.dtype == DType::float32 &&
         weights->constant->shape().rank() == 2 &&
         weights->constant->shape().element_count() > most_small_elements;
}

Kernel build_matmul(Blueprint& blueprint, const ops::FusedMatMul& op) {
  if (!is_worth_packing(blueprint.input(1)))
    return [op](Call& /*call*/) { return prepare_unpacked(op); };
  return [packed = std::make_shared<PackedProduct>(blueprint, op)](Call& call) {
    return packed->prepare(call);
  };
}

Kernel build_gemm(Blueprint& blueprint) {
  const auto& op = blueprint.op<ops::Gemm>();
  if (!is_worth_packing(blueprint.input(1)) || op.alpha != 1 || op.trans_a) return prepare_gemm;
  const ir::Edge* const bias = blueprint.input(2);
  const std::int64_t columns = blueprint.input(1)->constant->shape()[op.trans_b ? 0 : 1];
  const bool is_layer =
      bias == nullptr || (op.beta == 1 && (bias->type.shape == Shape{columns} ||
                                           bias->type.shape == Shape{1, columns}));
  return is_layer ? build_matmul(blueprint, {op.trans_b}) : prepare_gemm;
}

}  // namespace

void add_matmul_kernels(KernelRegistry& registry) {
  registry.add_built<ops::MatMul>([](Blueprint& blueprint) { return build_matmul(blueprint, {}); });
  registry.add_built<ops::FusedMatMul>([](Blueprint& blueprint) {
    return build_matmul(blueprint, blueprint.op<ops::FusedMatMul>());
  });
  registry.add_built<ops::Gemm>(build_gemm);
}

}  // namespace troupe::cpu
