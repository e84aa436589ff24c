#include "graph/cluster/costs.hpp"

#include <array>
#include "graph/ir/derived_constants.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/serialization/encoding.hpp"
#include "messaging/tensor/sparse.hpp"
#include "messaging/tensor/value_access.hpp"

namespace troupe::ir {
namespace {

Shape typical_shape(const Type& type) {
  constexpr std::int64_t typical_length = 32;
  Shape shape = type.shape.value_or(Shape());
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == dynamic) shape[axis] = axis == 0 ? 1 : typical_length;
  }
  return shape;
}

double typical_bytes(const Type& type) {
  double bytes = bit_width(type.dtype) / 8.0;
  for (const std::int64_t dim : typical_shape(type)) bytes *= static_cast<double>(dim);
  return bytes;
}

}  // namespace

double multiply_adds(const Op& op, std::span<const Type> inputs, std::span<const Type> outputs) {
  if (inputs.size() < 2 || outputs.empty()) return 0;
  const std::optional<Shape>& first = inputs[0].shape;
  const std::optional<Shape>& second = inputs[1].shape;
  const std::optional<Shape>& result = outputs[0].shape;
  if (!first || !second || !result) return 0;
  const auto size = [](const Shape& shape) { return static_cast<double>(shape.element_count()); };
  const Shape& x = *first;
  const Shape& w = *second;
  const Shape& y = *result;
  if (x.rank() == 0 || w.rank() == 0) return 0;
  const auto depth = static_cast<double>(x.back());
  if (op.is<ops::Conv, ops::FusedConv, ops::QuantizedConv>()) return size(y) * size(w.slice(1));
  if (op.is<ops::ConvTranspose>()) return size(x) * size(w.slice(1));
  if (op.is<ops::MatMul, ops::FusedMatMul, ops::QuantizedMatMul>()) return size(y) * depth;
  if (op.is<ops::Gemm>()) return size(x) * static_cast<double>(y.back());
  return op.is<ops::FusedAttention>() ? (size(x) + size(y)) * static_cast<double>(w.back()) : 0;
}

Value typical_value(const Type& type) {
  if (type.kind == Value::Kind::object) return Value::object_of({});
  if (type.kind == Value::Kind::sequence) return Value::sequence_of({});
  if (type.kind == Value::Kind::tape) return ValueAccess::tape_of({});
  if (is_map(type.kind))
    return Map{Tensor::zeros(key_dtype(type.kind), {0}), Tensor::zeros(type.dtype, {0})};
  if (is_sparse(type.kind)) {
    return SparseTensor::zeros(storage_of(type.kind), type.dtype, typical_shape(type));
  }
  return Tensor::zeros(type.dtype, typical_shape(type));
}

double Costs::seconds(const Node& node) const {
  if (const auto found = measured_.find(&node); found != measured_.end()) {
    return found->second.seconds;
  }
  constexpr double overhead = 1e-6;
  constexpr double memory_bytes_per_second = 1e10;
  double total = overhead;
  for (const Edges* const operands : {&node.inputs, &node.outputs}) {
    for (const Edge* const edge : present(*operands))
      total += bytes(*edge) / memory_bytes_per_second;
  }
  for (const auto& body : node.op.bodies()) total += seconds(*body);
  return total;
}

double Costs::seconds(const Graph& graph) const {
  double total = 0;
  for (const Node& node : graph.nodes) total += seconds(node);
  return total;
}

double Costs::bytes(const Edge& edge) const {
  if (const auto given = input_bytes_.find(&edge); given != input_bytes_.end())
    return given->second;
  const auto found = measured_.find(edge.producer);
  const bool is_fixed =
      edge.type.kind == Value::Kind::tensor && edge.type.shape && edge.type.shape->is_static();
  if (is_fixed || found == measured_.end()) return typical_bytes(edge.type);
  return found->second.output_bytes / static_cast<double>(edge.producer->outputs.size());
}

void for_each_within(const Node& node, FunctionRef<void(const Node&)> visit) {
  visit(node);
  for (const auto& body : node.op.bodies()) for_each_node(*body, visit);
}

void for_each_weight(const Node& node, FunctionRef<void(const Constant&)> visit) {
  const auto look_at = [&](const Edge* edge) {
    if (edge == nullptr || !edge->constant) return;
    // A worker gets and holds what a constant is derived from.
    const StoredMatrix stored = StoredMatrix::of(edge->constant);
    const QuantizedRows* const rows = stored.quantized();
    for (const ConstantPtr& part : rows != nullptr
                                       ? std::array{rows->codes, rows->scales, rows->zeros}
                                       : std::array<ConstantPtr, 3>{stored.constant}) {
      if (part && is_weight(*part)) visit(*part);
    }
  };
  std::ranges::for_each(node.inputs, look_at);
  for (const auto& body : node.op.bodies()) {
    for_each_constant(*body, [&](const Edge& edge) { look_at(&edge); });
  }
}

std::size_t weight_bytes(std::span<const Node* const> nodes) {
  std::unordered_set<const Constant*> seen;
  std::size_t total = 0;
  for (const Node* const node : nodes) {
    for_each_weight(*node, [&](const Constant& weight) {
      if (seen.insert(&weight).second) total += weight.byte_size();
    });
  }
  return total;
}

}  // namespace troupe::ir
