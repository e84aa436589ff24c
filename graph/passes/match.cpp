#include "graph/passes/match.hpp"

#include <cmath>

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

}  // namespace troupe::ir
