#include <algorithm>
#include <cmath>

#include "graph/passes/match.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/layers.hpp"

namespace troupe::ir {
namespace {

/// Each fold wraps the weights' recipe in another, so a long chain is cut short by loading them.
constexpr int longest_recipe = 8;

/// An infinite or huge scale would make NaN of sums that it only enlarges as written.
bool can_be_folded(const ChannelAffine& affine) {
  return std::ranges::all_of(affine.scale, [](double each) { return std::abs(each) < 0x1p32; });
}

const Node* foldable_conv(const Edge* edge) {
  const Node* const conv = absorbable<ops::Conv>(edge);
  const bool foldable = conv != nullptr && edge->type.dtype == DType::float32 && edge->type.shape &&
                        conv->inputs[1]->constant &&
                        (conv->input(2) == nullptr || conv->inputs[2]->constant);
  return foldable ? conv : nullptr;
}

/// The elements of `constant`, if broadcasting it against `image` gives one to each channel.
std::optional<std::vector<double>> per_channel(const Edge* constant, const Shape& image) {
  if (!constant->constant) return std::nullopt;
  const Shape& shape = constant->constant->shape();
  if (shape.rank() > image.rank()) return std::nullopt;
  if (shape.element_count() == 1) return std::vector(image[1], numbers_in(constant).front());
  const bool fits =
      shape.element_count() == image[1] && dim_from_end(*constant, image.rank() - 2) == image[1];
  return fits ? std::optional(numbers_in(constant)) : std::nullopt;
}

ConstantPtr scaled_filters(const ConstantPtr& weights, const std::vector<double>& scale) {
  return std::make_shared<Constant>(DType::float32, weights->shape(), [weights, scale] {
    Tensor filters = weights->load();
    const std::span<float> values = filters.edit<float>();
    for (std::size_t index = 0, filter = 0; filter < scale.size(); ++filter) {
      for (const std::size_t end = index + values.size() / scale.size(); index < end; ++index) {
        values[index] = static_cast<float>(values[index] * scale[filter]);
      }
    }
    return filters;
  });
}

/// Images are often scaled on their way into a network.
void fold_input_scale(const Node& conv, Rewriter& rewriter) {
  const Edge* const weights = conv.inputs[1];
  Edge* const input = conv.inputs[0];
  if (!weights->constant || weights->type.dtype != DType::float32 || input->uses != 1) return;
  const Product product = product_of(input);
  // A more extreme one could take the weights out of float32's range.
  const bool is_moderate = std::abs(product.scale) > 0x1p-20 && std::abs(product.scale) < 0x1p20;
  if (product.factors.size() != 1 || product.factors[0] == input || !is_moderate) return;
  const Edges inputs{product.factors[0],
                     rewriter.graph().add_constant(
                         scaled_filters(weights->constant, {product.scale}), weights->name),
                     conv.input(2)};
  rewriter.replace(conv.op.as<ops::Conv>(), inputs);
}

using RecipeLengths = std::unordered_map<const Edge*, int>;

void fold_affine(const Node& conv, const ChannelAffine& affine, Node& node, Rewriter& rewriter,
                 RecipeLengths& lengths) {
  if (!can_be_folded(affine)) return;
  Edge* weights = conv.inputs[1];
  const std::int64_t channels = weights->constant->shape()[0];
  std::vector<double> bias =
      conv.input(2) != nullptr ? numbers_in(conv.inputs[2]) : std::vector(channels, 0.0);
  for (std::size_t channel = 0; channel < bias.size(); ++channel) {
    if (!affine.scale.empty()) bias[channel] *= affine.scale[channel];
    if (!affine.shift.empty()) bias[channel] += affine.shift[channel];
  }
  if (!affine.scale.empty()) {
    ConstantPtr scaled = scaled_filters(weights->constant, affine.scale);
    const int length = lengths[weights] + 1;
    if (length == longest_recipe) scaled = make_constant(scaled->load());
    weights = rewriter.graph().add_constant(std::move(scaled), weights->name);
    lengths[weights] = length % longest_recipe;
  }
  node.name = conv.name;
  rewriter.replace(
      conv.op.as<ops::Conv>(),
      {conv.inputs[0], weights,
       rewriter.graph().add_constant(Tensor::of<double>({channels}, bias).cast(DType::float32))});
}

/// `node` is an Add or a Mul.
void fold_per_channel(Node& node, Rewriter& rewriter, RecipeLengths& lengths) {
  for (const auto& [image, constant] : both_orders(node)) {
    const Node* const conv = foldable_conv(image);
    if (conv == nullptr) continue;
    if (auto numbers = per_channel(constant, image->type.shape.value_or(Shape()))) {
      ChannelAffine affine;
      (node.op.is<ops::Mul>() ? affine.scale : affine.shift) = std::move(*numbers);
      return fold_affine(*conv, affine, node, rewriter, lengths);
    }
  }
}

}  // namespace

void fold_into_convolutions(Graph& graph) {
  RecipeLengths lengths;
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (node.op.is<ops::Conv>()) {
      fold_input_scale(node, rewriter);
    } else if (node.op.is<ops::BatchNormalization>()) {
      const Node* const conv = foldable_conv(node.inputs[0]);
      if (conv == nullptr) return;
      if (const auto affine = affine_of_batch_norm(node))
        fold_affine(*conv, *affine, node, rewriter, lengths);
    } else if (node.op.is<ops::Add, ops::Mul>()) {
      fold_per_channel(node, rewriter, lengths);
    }
  });
}

}  // namespace troupe::ir
