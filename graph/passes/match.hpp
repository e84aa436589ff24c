#pragma once

// Questions that fusions ask while they walk upstream from a node.

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_set>
#include <utility>

#include "graph/ir/internal_ops.hpp"
#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// Which operators a graph has, outside its bodies.
class Census {
 public:
  explicit Census(const Graph& graph);

  /// Any of them.
  template <class... Ops>
  bool has() const {
    return std::ranges::any_of(
        defs_, [](const OpDef* def) { return ((def->defaults.type() == typeid(Ops)) || ...); });
  }

  bool has_bodies = false;
  bool has_channels_last = false;

 private:
  std::unordered_set<const OpDef*> defs_;
};

/// The node of one of these operators whose first output is `edge`, or null.
template <class... Ops>
const Node* made_by(const Edge* edge) {
  const Node* const node = edge != nullptr ? edge->open_producer() : nullptr;
  return node != nullptr && node->outputs[0] == edge && node->op.is<Ops...>() ? node : nullptr;
}

/// The same, if a fusion can absorb the node because nothing else reads it.
template <class... Ops>
const Node* absorbable(const Edge* edge) {
  const Node* const node = made_by<Ops...>(edge);
  return node != nullptr && edge->uses == 1 && node->outputs.size() == 1 ? node : nullptr;
}

/// The elements of a numeric constant.
std::vector<double> numbers_in(const Edge* edge);
/// The value of a numeric constant that has no dimensions.
std::optional<double> scalar_of(const Edge* edge);
/// Whether they are equal to the digits that exporters write.
bool nearly(double a, double b);

/// If either input of a binary node is a scalar of nearly `value`, the other input; or else null.
Edge* beside_scalar(const Node* node, double value);

/// Whether `edge` is known to be a scalar or a list of one.
bool is_single(const Edge* edge);

/// The two inputs of a commutative node, in both orders.
std::array<std::pair<Edge*, Edge*>, 2> both_orders(const Node& node);

/// Whether `axis` is known to be the last of `edge`.
bool is_last_axis(std::int64_t axis, const Edge& edge);

/// The size of an axis, counted from the end, or `dynamic`.
std::int64_t dim_from_end(const Edge& edge, std::size_t place = 0);
/// Whether `edge` is a constant with one dimension of `length`, and any others of 1 before it.
bool is_constant_row(const Edge* edge, std::int64_t length, const Edge& added_to);

/// The operator of a Conv or a FusedConv, as the latter.
inline ops::FusedConv fused_conv_of(const Node& node) {
  return node.op.is<ops::Conv>() ? ops::FusedConv{node.op.as<ops::Conv>()}
                                 : node.op.as<ops::FusedConv>();
}

/// What `node` computes, if a product can apply that.
std::optional<ops::Activation> activation_of(const Node& node);

/// `y = scale * x + shift`, with one of each per channel. An empty list changes nothing.
struct ChannelAffine {
  std::vector<double> scale{};
  std::vector<double> shift{};
};

/// For one that is not training, and whose parameters are constant.
std::optional<ChannelAffine> affine_of_batch_norm(const Node& node);

/// A value as `scale * factors[0] * factors[1] ...`, however its Muls, Divs and Pows were nested.
struct Product {
  double scale = 1;
  Edges factors{};
};
/// Looks through nodes that nothing else reads, and through `root`'s own even if something does.
Product product_of(Edge* root);

/// Whether it is float32, or has 16 bits. The CPU has widened those by the time that nodes are
/// fused.
inline bool sums_in_float32(const Edge& edge) {
  return edge.type.dtype == DType::float32 || dtypes::halves.contains(edge.type.dtype);
}

}  // namespace troupe::ir
