#include "graph/passes/match.hpp"

#include <cmath>
#include <limits>

#include "messaging/tensor/convert.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

/// No formula that we look for nests deeper, and a long chain must not cost quadratic time.
constexpr int deepest_product = 4;

/// A scalar that can move through a product or a sum and change the result only by rounding. Zero,
/// an infinity or an extreme one would turn other values into NaN than it did.
std::optional<double> movable_scale(const Edge* edge) {
  const std::optional<double> scalar = scalar_of(edge);
  return scalar && std::abs(*scalar) > 0x1p-20 && std::abs(*scalar) < 0x1p20 ? scalar
                                                                             : std::nullopt;
}

void collect(Edge* edge, int depth, Product& product) {
  const bool open = depth == 0 || (edge->uses == 1 && depth < deepest_product);
  const Node* const node = open ? edge->open_producer() : nullptr;
  if (const std::optional<double> scalar = movable_scale(edge)) {
    product.scale *= *scalar;
  } else if (node != nullptr && node->op.is<ops::Mul>()) {
    for (Edge* const factor : node->inputs) collect(factor, depth + 1, product);
  } else if (node != nullptr && node->op.is<ops::Div>() && movable_scale(node->inputs[1])) {
    product.scale /= scalar_of(node->inputs[1]).value_or(1);
    collect(node->inputs[0], depth + 1, product);
  } else if (node != nullptr && node->op.is<ops::Pow>() && scalar_of(node->inputs[1]) == 2) {
    product.factors.insert(product.factors.end(), 2, node->inputs[0]);
  } else if (node != nullptr && node->op.is<ops::Pow>() && scalar_of(node->inputs[1]) == 3) {
    product.factors.insert(product.factors.end(), 3, node->inputs[0]);
  } else {
    product.factors.push_back(edge);
  }
}

using ops::Activation;

std::optional<Activation> clip_activation(const Node& node) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto low = node.input(1) != nullptr ? scalar_of(node.input(1)) : -infinity;
  const auto high = node.input(2) != nullptr ? scalar_of(node.input(2)) : infinity;
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return Activation{Activation::Kind::clip, static_cast<float>(*low), static_cast<float>(*high)};
}

}  // namespace

Census::Census(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    defs_.insert(&node.op.def());
    has_bodies |= !node.op.bodies().empty();
    has_channels_last |= node.op.traits().channels_last;
  }
}

std::optional<double> scalar_of(const Edge* edge) {
  if (edge == nullptr || !edge->constant || edge->constant->shape().rank() != 0 ||
      !dtypes::numbers.contains(edge->type.dtype)) {
    return std::nullopt;
  }
  return to_doubles(edge->constant->load()).front();
}

bool nearly(double a, double b) { return std::abs(a - b) <= 1e-5 * std::abs(b); }

Edge* beside_scalar(const Node* node, double value) {
  if (node == nullptr) return nullptr;
  for (const auto& [one, other] : both_orders(*node)) {
    const std::optional<double> scalar = scalar_of(one);
    if (scalar && nearly(*scalar, value)) return other;
  }
  return nullptr;
}

bool is_single(const Edge* edge) {
  return edge->type.shape == Shape() || edge->type.shape == Shape{1};
}

std::array<std::pair<Edge*, Edge*>, 2> both_orders(const Node& node) {
  return {{{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}};
}

bool is_last_axis(std::int64_t axis, const Edge& edge) {
  return axis == -1 || (edge.type.shape && std::cmp_equal(axis + 1, edge.type.shape->rank()));
}

std::int64_t dim_from_end(const Edge& edge, std::size_t place) {
  const std::optional<Shape>& shape = edge.type.shape;
  return shape && place < shape->rank() ? (*shape)[shape->rank() - 1 - place] : dynamic;
}

bool is_constant_row(const Edge* edge, std::int64_t length, const Edge& added_to) {
  if (!edge->constant) return false;
  const Shape& shape = edge->constant->shape();
  const std::size_t room = added_to.type.shape ? added_to.type.shape->rank() : 1;
  return shape.rank() >= 1 && shape.rank() <= room && shape.back() == length &&
         shape.element_count() == length;
}

Product product_of(Edge* root) {
  Product product;
  collect(root, 0, product);
  return product;
}

std::vector<double> numbers_in(const Edge* edge) { return to_doubles(edge->constant->load()); }

std::optional<Activation> activation_of(const Node& node) {
  using enum Activation::Kind;
  const Op& op = node.op;
  if (op.is<ops::Relu>()) return Activation{relu};
  if (op.is<ops::Clip>()) return clip_activation(node);
  if (op.is<ops::LeakyRelu>()) return Activation{leaky_relu, op.as<ops::LeakyRelu>().alpha};
  if (op.is<ops::HardSwish>()) return Activation{hard_swish};
  if (op.is<ops::Sigmoid>()) return Activation{sigmoid};
  if (op.is<ops::Swish>()) return Activation{swish, op.as<ops::Swish>().alpha};
  if (op.is<ops::Tanh>()) return Activation{tanh};
  if (op.is<ops::HardSigmoid>()) {
    return Activation{hard_sigmoid, op.as<ops::HardSigmoid>().alpha,
                      op.as<ops::HardSigmoid>().beta};
  }
  if (op.is<ops::Gelu>()) {
    return Activation{op.as<ops::Gelu>().approximate == ops::Gelu::Approximate::tanh ? gelu_tanh
                                                                                     : gelu};
  }
  return std::nullopt;
}

std::optional<ChannelAffine> affine_of_batch_norm(const Node& node) {
  const auto& op = node.op.as<ops::BatchNormalization>();
  const auto is_constant = [](const Edge* edge) { return edge->constant != nullptr; };
  if (op.training_mode || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_constant)) {
    return std::nullopt;
  }
  ChannelAffine affine{numbers_in(node.inputs[1]), numbers_in(node.inputs[2])};
  const std::vector<double> mean = numbers_in(node.inputs[3]);
  const std::vector<double> variance = numbers_in(node.inputs[4]);
  for (std::size_t channel = 0; channel < mean.size(); ++channel) {
    affine.scale[channel] /= std::sqrt(variance[channel] + op.epsilon);
    affine.shift[channel] -= mean[channel] * affine.scale[channel];
  }
  return affine;
}

}  // namespace troupe::ir
