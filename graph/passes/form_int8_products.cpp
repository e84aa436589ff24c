#include <algorithm>

#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/quantized.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

/// A few rows at a time, which stay in cache from one column to the next.
void transpose_bytes(const Tensor& matrix, std::uint8_t* target) {
  constexpr std::int64_t height = 16;
  const std::int64_t rows = matrix.shape()[0];
  const std::int64_t columns = matrix.shape()[1];
  const std::uint8_t* const source = data_of<std::uint8_t>(matrix);
  for (std::int64_t top = 0; top < rows; top += height) {
    for (std::int64_t column = 0; column < columns; ++column) {
      for (std::int64_t row = top; row < std::min(top + height, rows); ++row)
        target[column * rows + row] = source[row * columns + column];
    }
  }
}

/// Constant bytes with one zero point, or one for each filter.
struct ByteWeights {
  /// Less their zero points, with the filters along the first axis. Null if any is too large.
  ConstantPtr centered(int largest) const {
    const bool are_centered =
        bytes->dtype() == DType::int8 && std::ranges::count(zeros, 0) == std::ssize(zeros);
    if (!are_centered || largest < 128) {
      const Tensor moved = centered_now(largest);
      return moved ? make_constant(moved) : nullptr;
    }
    // These need not be read until they are packed.
    if (axis == 0) return bytes;
    return std::make_shared<Constant>(
        DType::int8, permuted(bytes->shape(), {1, 0}),
        [weights = *this] { return weights.by_filter(); }, Transposed{bytes});
  }

  /// A copy of the bits.
  Tensor by_filter() const {
    const Tensor given = bytes->load();
    Tensor result = Tensor::uninitialized(
        DType::int8, axis == 0 ? given.shape() : permuted(given.shape(), {1, 0}));
    auto* const weights = data_of<std::uint8_t>(result);
    axis == 0 ? void(std::copy_n(data_of<std::uint8_t>(given), given.size(), weights))
              : transpose_bytes(given, weights);
    return result;
  }

  Tensor centered_now(int largest) const {
    Tensor result = by_filter();
    auto* const weights = data_of<std::uint8_t>(result);
    // Flipping the sign bit makes a signed byte unsigned, and 128 more.
    const std::uint8_t flip = bytes->dtype() == DType::int8 ? 128 : 0;
    const std::size_t each = result.size() / zeros.size();
    for (std::size_t filter = 0; filter < zeros.size(); ++filter) {
      const int zero = static_cast<int>(zeros[filter]) + flip;
      std::uint8_t least = 255;
      std::uint8_t most = 0;
      for (std::uint8_t& weight : std::span(weights + filter * each, each)) {
        const std::uint8_t code = weight ^ flip;
        least = std::min(least, code);
        most = std::max(most, code);
        weight = static_cast<std::uint8_t>(code - zero);
      }
      if (least - zero < -largest || most - zero > std::min(largest, 127)) return {};
    }
    return result;
  }

  ConstantPtr bytes;
  /// Where the filters lie: 0, or 1 in a matrix.
  std::int64_t axis;
  Integers zeros{0};
};

/// What `dequantizer` reads, if that is constant bytes whose scales lie along `axis`.
std::optional<ByteWeights> byte_weights(const Node& dequantizer, std::int64_t axis) {
  const auto& op = dequantizer.op.as<ops::DequantizeLinear>();
  const ConstantPtr& bytes = dequantizer.inputs[0]->constant;
  const Edge* const zero = dequantizer.input(2);
  if (!bytes || (bytes->dtype() != DType::int8 && bytes->dtype() != DType::uint8) ||
      bytes->shape().element_count() == 0 || op.block_size != 0 ||
      dequantizer.inputs[1]->type.dtype != DType::float32 || (zero != nullptr && !zero->constant)) {
    return std::nullopt;
  }
  const bool is_along = op.axis == axis || std::cmp_equal(axis - op.axis, bytes->shape().rank());
  for (const Edge* const parameter : {dequantizer.input(1), dequantizer.input(2)}) {
    if (parameter == nullptr || is_single(parameter)) continue;
    if (!is_along || parameter->type.shape != Shape{bytes->shape()[axis]}) return std::nullopt;
  }
  ByteWeights weights{bytes, axis};
  if (zero != nullptr) weights.zeros = to_integers(zero->constant->load());
  return weights;
}

/// The axis of the weights that has the filters, if `node` is a product that has an int8 form.
std::optional<std::int64_t> filter_axis(const Node& node) {
  if (!node.op.is<ops::Conv, ops::MatMul, ops::Gemm>()) return {};
  const Shape weights = node.inputs[1]->type.shape.value_or(Shape());
  if (node.op.is<ops::Conv>()) {
    return weights.rank() >= 3 && weights.rank() <= 5 ? std::optional(0) : std::nullopt;
  }
  if (weights.rank() != 2) return {};
  if (node.op.is<ops::MatMul>()) return 1;
  const auto& gemm = node.op.as<ops::Gemm>();
  const std::int64_t axis = gemm.trans_b ? 0 : 1;
  const bool has_plain_bias =
      node.input(2) == nullptr ||
      (gemm.beta == 1 && node.inputs[2]->type.shape == Shape{weights[axis]});
  return gemm.alpha == 1 && !gemm.trans_a && has_plain_bias ? std::optional(axis) : std::nullopt;
}

/// oneDNN's kernels for AVX-512 and AMX take an input's zero point off wrongly in every group but
/// the first, for shapes that depend on the CPU and the threads. Its depthwise ones do not.
bool has_groups_with_zero_point(const Node& node, const Node& dequantizer) {
  if (!node.op.is<ops::Conv>()) return false;
  const std::int64_t groups = node.op.as<ops::Conv>().group;
  const Shape filters = node.inputs[1]->type.shape.value_or(Shape());
  const Edge* const zero = dequantizer.input(2);
  return groups > 1 && filters.slice(0, 2) != Shape{groups, 1} && zero != nullptr &&
         (!zero->constant || to_integers(zero->constant->load()) != Integers{0});
}

/// A scale that each request finds anew makes this a node, unless the other is 1.
Edge* scale_product(Pen& pen, Edge* a, Edge* b) {
  return scalar_of(a) == 1 ? b : (pen(a) * pen(b)).edge();
}

void form_product(Node& node, Rewriter& rewriter, std::int64_t axis, Int8Support support) {
  const Node* const x = plain_dequantizer(node.inputs[0]);
  const Node* const w = made_by<ops::DequantizeLinear>(node.inputs[1]);
  if (x == nullptr || w == nullptr) return;
  const bool is_own = support.has_own_kernel(node.inputs[1]->type.shape.value_or(Shape()));
  if (!is_own && has_groups_with_zero_point(node, *x)) return;
  const std::optional<ByteWeights> weights = byte_weights(*w, axis);
  const ConstantPtr centered =
      weights ? weights->centered(is_own ? 128 : support.largest_weight) : nullptr;
  if (!centered) return;

  Pen pen = rewriter.pen();
  const Edges inputs{x->inputs[0],
                     rewriter.graph().add_constant(centered, w->inputs[0]->name),
                     node.input(bias_input),
                     nullptr,
                     scale_product(pen, x->inputs[1], w->inputs[1]),
                     x->input(2)};
  rewriter.replace(node.op.is<ops::Conv>() ? std::any(ops::QuantizedConv{node.op.as<ops::Conv>()})
                                           : std::any(ops::QuantizedMatMul{}),
                   inputs);
}

/// The int8 product that makes `edge`, if nothing else reads it, and it has no residual.
const Node* open_int8_product(const Edge* edge) {
  const Node* const product = absorbable<ops::QuantizedConv, ops::QuantizedMatMul>(edge);
  return product != nullptr && product->input(residual_input) == nullptr ? product : nullptr;
}

/// Dynamic quantisation scales the sums afterwards, by a value that it has only just found.
void absorb_scale(Node& node, Rewriter& rewriter) {
  for (const auto& [sums, factor] : both_orders(node)) {
    const Node* const product = open_int8_product(sums);
    if (product == nullptr || product->input(bias_input) != nullptr || !sums->type.shape) continue;
    const Shape& filters = product->inputs[1]->constant->shape();
    const Shape per_filter = Shape{filters[0]}.concat(Shape::filled(filters.rank() - 2, 1));
    if (!is_single(factor) && factor->type.shape != per_filter) continue;
    Pen pen = rewriter.pen();
    const Term factors = pen(factor).rank() > 1 ? pen(factor).reshaped({-1}) : pen(factor);
    Operands inputs = product->inputs;
    inputs.set(scale_input, scale_product(pen, inputs[scale_input], factors.edge()));
    return replace_with_int8_product(*product, std::move(inputs), node, rewriter);
  }
}

}  // namespace

void form_int8_products(Graph& graph, Int8Support support) {
  if (support.largest_weight == 0) return;
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (node.op.is<ops::Mul>()) {
      absorb_scale(node, rewriter);
    } else if (const std::optional<std::int64_t> axis = filter_axis(node)) {
      form_product(node, rewriter, *axis, support);
    }
  });
}

void replace_with_int8_product(const Node& product, Operands inputs, Node& node,
                               Rewriter& rewriter) {
  node.name = product.name;
  rewriter.replace(product.op.is<ops::QuantizedConv>()
                       ? std::any(product.op.as<ops::QuantizedConv>())
                       : std::any(product.op.as<ops::QuantizedMatMul>()),
                   std::move(inputs));
}

const ops::Activation& activation_of_int8(const Node& product) {
  return product.op.is<ops::QuantizedConv>() ? product.op.as<ops::QuantizedConv>().activation
                                             : product.op.as<ops::QuantizedMatMul>().activation;
}

void absorb_quantizer(Node& node, Rewriter& rewriter) {
  const Node* const product = absorbable<ops::QuantizedConv, ops::QuantizedMatMul>(node.inputs[0]);
  if (product == nullptr || !is_plain_quantizer(node) || !node.inputs[1]->constant) return;
  // The kernels that round their sums are also those that quantise after a residual.
  if (product->input(residual_input) != nullptr && product->input(sums_scale_input) == nullptr)
    return;
  Operands inputs = product->inputs;
  inputs.set(y_scale_input, node.input(1));
  inputs.set(y_zero_input, node.input(2));
  replace_with_int8_product(*product, std::move(inputs), node, rewriter);
}

}  // namespace troupe::ir
