#include <algorithm>
#include <numbers>

#include "graph/passes/match.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/layers.hpp"
#include "troupe/ops/reduction.hpp"

namespace troupe::ir {
namespace {

/// Whether `found` is `exact` as a file holds it: to the digits that exporters write, or in
/// float16, itself or as a divisor. That moves a Gelu by less than 4e-5.
bool stands_for(double found, double exact) {
  const auto in_half = [](double value) {
    return decode_minifloat(DType::float16, encode_minifloat(DType::float16, value, {}));
  };
  return nearly(found, exact) || nearly(found, in_half(exact)) ||
         nearly(found, 1 / in_half(1 / exact));
}

/// Whether `edge` is `scale * x ^ power`.
bool is_power_of(Edge* edge, const Edge* x, std::size_t power, double scale) {
  if (edge == x) return power == 1 && scale == 1;
  const Product product = product_of(edge);
  return stands_for(product.scale, scale) && product.factors.size() == power &&
         std::ranges::all_of(product.factors, [&](const Edge* factor) { return factor == x; });
}

/// Whether `edge` is `sqrt(2 / pi) * (x + 0.044715 * x ^ 3)`.
bool is_gelu_cubic(Edge* edge, const Edge* x) {
  const Product product = product_of(edge);
  if (product.factors.size() != 1 ||
      !stands_for(product.scale, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) {
    return false;
  }
  const Node* const sum = absorbable<ops::Add>(product.factors[0]);
  return sum != nullptr && std::ranges::any_of(both_orders(*sum), [&](const auto& terms) {
           return terms.first == x && is_power_of(terms.second, x, 3, 0.044715);
         });
}

/// The operator that equals `scale * x * gate`, if there is one.
std::any gated_activation(double scale, const Edge* x, const Edge* gate) {
  if (const Node* const sigmoid = absorbable<ops::Sigmoid>(gate);
      sigmoid != nullptr && scale == 1) {
    if (sigmoid->inputs[0] == x) return ops::Swish{};
    const Product argument = product_of(sigmoid->inputs[0]);
    if (argument.factors.size() == 1 && argument.factors[0] == x) {
      return ops::Swish{static_cast<float>(argument.scale)};
    }
  }
  if (const Node* const hard = absorbable<ops::HardSigmoid>(gate); hard != nullptr && scale == 1) {
    const auto& op = hard->op.as<ops::HardSigmoid>();
    if (hard->inputs[0] == x && nearly(op.alpha, 1.0 / 6) && op.beta == 0.5F)
      return ops::HardSwish{};
  }
  const Edge* const curve = scale == 0.5 ? beside_scalar(absorbable<ops::Add>(gate), 1) : nullptr;
  if (const Node* const erf = absorbable<ops::Erf>(curve)) {
    if (is_power_of(erf->inputs[0], x, 1, 1 / std::numbers::sqrt2)) return ops::Gelu{};
  }
  if (const Node* const tanh = absorbable<ops::Tanh>(curve)) {
    if (is_gelu_cubic(tanh->inputs[0], x)) return ops::Gelu{ops::Gelu::Approximate::tanh};
  }
  return {};
}

bool fuse_gated_activation(Node& node, Rewriter& rewriter) {
  const Product product = product_of(node.outputs[0]);
  if (product.factors.size() != 2) return false;
  for (std::size_t place = 0; place < 2; ++place) {
    Edge* const x = product.factors[place];
    if (std::any op = gated_activation(product.scale, x, product.factors[1 - place]);
        op.has_value()) {
      rewriter.replace(std::move(op), {x});
      return true;
    }
  }
  return false;
}

/// If `edge` is the mean of something over its last axis, with that axis kept, the something.
Edge* averaged_over_last_axis(const Edge* edge) {
  const Node* const mean = made_by<ops::ReduceMean>(edge);
  if (mean == nullptr || !mean->op.as<ops::ReduceMean>().keepdims) return nullptr;
  const Edge* const axes = mean->input(1);
  if (axes == nullptr || !axes->constant || axes->constant->shape().element_count() != 1)
    return nullptr;
  const std::int64_t axis = to_integers(axes->constant->load()).front();
  return is_last_axis(axis, *mean->inputs[0]) ? mean->inputs[0] : nullptr;
}

struct Standardised {
  Edge* x;
  double epsilon;
};

/// Matches `sqrt(mean(x ^ 2) + epsilon)`.
std::optional<Standardised> root_mean_square(const Edge* edge, Edge* x) {
  const Node* const root = absorbable<ops::Sqrt>(edge);
  const Node* const sum = root != nullptr ? absorbable<ops::Add>(root->inputs[0]) : nullptr;
  if (sum == nullptr) return std::nullopt;
  for (const auto& [variance, constant] : both_orders(*sum)) {
    Edge* const square = averaged_over_last_axis(variance);
    const std::optional<double> epsilon = scalar_of(constant);
    if (epsilon && square != nullptr && is_power_of(square, x, 2, 1))
      return Standardised{x, *epsilon};
  }
  return std::nullopt;
}

/// If `edge` is `x - mean(x)`, that `x`.
Edge* before_centring(const Edge* edge) {
  const Node* const difference = made_by<ops::Sub>(edge);
  return difference != nullptr &&
                 averaged_over_last_axis(difference->inputs[1]) == difference->inputs[0]
             ? difference->inputs[0]
             : nullptr;
}

/// Matches `(x - mean(x)) / sqrt(mean((x - mean(x)) ^ 2) + epsilon)`.
std::optional<Standardised> standardised(const Edge* edge) {
  const Node* const quotient = absorbable<ops::Div>(edge);
  Edge* const x = quotient != nullptr ? before_centring(quotient->inputs[0]) : nullptr;
  const auto root =
      x != nullptr ? root_mean_square(quotient->inputs[1], quotient->inputs[0]) : std::nullopt;
  return root ? std::optional(Standardised{x, root->epsilon}) : std::nullopt;
}

/// If `edge` is `1 / x`, that `x`.
const Edge* inverted(const Edge* edge) {
  if (const Node* const reciprocal = absorbable<ops::Reciprocal>(edge))
    return reciprocal->inputs[0];
  const Node* const quotient = absorbable<ops::Div>(edge);
  return quotient != nullptr && scalar_of(quotient->inputs[0]) == 1 ? quotient->inputs[1] : nullptr;
}

/// Its scale is all ones at first, since a Cast may come before the real one.
bool fuse_rms_norm(Node& node, Rewriter& rewriter) {
  std::optional<Standardised> match;
  if (node.op.is<ops::Div>()) {
    // That would be a part of a LayerNormalization.
    if (before_centring(node.inputs[0]) == nullptr)
      match = root_mean_square(node.inputs[1], node.inputs[0]);
  } else {
    for (const auto& [x, factor] : both_orders(node)) {
      if (!match) match = root_mean_square(inverted(factor), x);
    }
  }
  if (!match) return false;
  constexpr std::int64_t longest_row = 1 << 20;
  const std::int64_t length = dim_from_end(*match->x);
  if (length <= 0 || length > longest_row) return false;
  const Tensor ones = Tensor::of<float>({length}, std::vector(length, 1.0F));
  rewriter.replace(ops::RMSNormalization{.epsilon = static_cast<float>(match->epsilon)},
                   {match->x, rewriter.graph().add_constant(ones)});
  return true;
}

bool fuse_rms_norm_scale(Node& node, Rewriter& rewriter) {
  const auto is_ones = [](const Edge* edge) {
    return edge->constant && std::ranges::all_of(to_doubles(edge->constant->load()),
                                                 [](double each) { return each == 1; });
  };
  for (const auto& [normal, scale] : both_orders(node)) {
    const Node* const norm = absorbable<ops::RMSNormalization>(normal);
    if (norm != nullptr && is_last_axis(norm->op.as<ops::RMSNormalization>().axis, *normal) &&
        is_constant_row(scale, dim_from_end(*normal), *normal) && is_ones(norm->inputs[1])) {
      rewriter.replace(norm->op.as<ops::RMSNormalization>(), {norm->inputs[0], scale});
      return true;
    }
  }
  return false;
}

void fuse_layer_norm(Node& node, Rewriter& rewriter) {
  for (const auto& [normal, scale] : both_orders(node)) {
    const std::optional<Standardised> match = standardised(normal);
    if (match && is_constant_row(scale, dim_from_end(*match->x), *match->x)) {
      rewriter.replace(ops::LayerNormalization{.epsilon = static_cast<float>(match->epsilon)},
                       {match->x, scale});
      return;
    }
  }
}

void fuse_layer_norm_bias(Node& node, Rewriter& rewriter) {
  for (const auto& [normal, bias] : both_orders(node)) {
    const Node* const norm = absorbable<ops::LayerNormalization>(normal);
    if (norm != nullptr && norm->input(2) == nullptr &&
        is_constant_row(bias, dim_from_end(*normal), *normal)) {
      rewriter.replace(norm->op.as<ops::LayerNormalization>(),
                       {norm->inputs[0], norm->inputs[1], bias});
      return;
    }
  }
}

}  // namespace

void fuse_formulas(Graph& graph) {
  Rewriter::sweep(graph, [](Node& node, Rewriter& rewriter) {
    if (node.outputs.empty()) return;
    const DType dtype = node.outputs[0]->type.dtype;
    if (!dtypes::floats.contains(dtype)) return;
    if (node.op.is<ops::Mul, ops::Div>() && fuse_gated_activation(node, rewriter)) return;
    if (dtype == DType::float32) {
      if (node.op.is<ops::Mul, ops::Div>() && fuse_rms_norm(node, rewriter)) return;
      if (node.op.is<ops::Mul>() && fuse_rms_norm_scale(node, rewriter)) return;
    }
    // A float64 epsilon would be rounded by the attribute.
    if (node.op.is<ops::Mul>() && dtype != DType::float64) fuse_layer_norm(node, rewriter);
    if (node.op.is<ops::Add>()) fuse_layer_norm_bias(node, rewriter);
  });
}

}  // namespace troupe::ir
