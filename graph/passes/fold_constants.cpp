#include <algorithm>

#include "graph/ir/derived_constants.hpp"
#include "graph/ir/dims.hpp"
#include "graph/ops/data/views.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/simplify_control_flow.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/error.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe::ir {
namespace {

/// Folding may add this many elements to what a node reads. A larger result, such as a broadcast
/// mask, is cheaper to compute for each request than to keep.
constexpr double most_growth = 1 << 16;

bool changes_nothing(const Node& node) {
  return node.op.traits().passes_through ||
         (node.op.is<ops::Cast, ops::CastLike>() &&
          node.inputs[0]->type.dtype == node.outputs[0]->type.dtype);
}

bool drops_nothing(const Node& node) {
  const Edge* const training = node.input(2);
  return node.op.is<ops::Dropout>() && (node.outputs.size() == 1 || node.outputs[1]->uses == 0) &&
         (training == nullptr ||
          (training->constant && to_doubles(training->constant->load()) == std::vector{0.0}));
}

/// Exporters often write a scalar as a list of one. Later passes then need to know only one form.
void flatten_scalars(const Node& node, Rewriter& rewriter) {
  std::size_t varying_rank = 0;
  for (const Edge* const input : node.inputs) {
    if (input == nullptr || input->constant) continue;
    varying_rank = std::max(varying_rank, input->type.shape.value_or(Shape()).rank());
  }
  for (std::size_t index = 0; index < node.inputs.size(); ++index) {
    const Constant* const value =
        node.inputs[index] != nullptr ? node.inputs[index]->constant.get() : nullptr;
    if (value != nullptr && value->shape().element_count() == 1 && value->shape().rank() > 0 &&
        value->shape().rank() <= varying_rank) {
      rewriter.set_input(index, rewriter.graph().add_constant(value->load().reshape({}),
                                                              node.inputs[index]->name));
    }
  }
}

/// The result of a Shape node, if the dimensions it reports are fixed.
Tensor known_dims(const Node& node) {
  if (!node.op.is<ops::Shape>()) return {};
  const std::optional<Shape>& shape = node.inputs[0]->type.shape;
  if (!shape) return {};
  const Shape dims = reported_dims(node.op.as<ops::Shape>(), *shape);
  return dims.is_static() ? list_of(dims) : Tensor();
}

/// The result of a node that only transposes or widens weights, which then stay as they are stored.
ConstantPtr derived_weights(const Node& node) {
  if (!node.op.is<ops::Transpose, ops::Cast>()) return nullptr;
  const ConstantPtr& given = node.inputs[0]->constant;
  if (!given || given->shape().rank() != 2 || !dtypes::floats.contains(given->dtype()) ||
      given->shape().element_count() <= Constant::most_eager_elements) {
    return nullptr;
  }
  if (node.op.is<ops::Transpose>())
    return permutation(node.op.as<ops::Transpose>(), 2)[0] == 1 ? transpose_lazily(given) : given;
  const bool widens =
      dtypes::halves.contains(given->dtype()) && node.outputs[0]->type.dtype == DType::float32;
  return widens ? cast_lazily(given, DType::float32) : nullptr;
}

bool worth_evaluating(const Node& node) {
  if (node.op.def().is_deferred()) return false;
  double growth = 0;
  for (const Edge* const input : present(node.inputs)) {
    if (!input->constant) return false;
    growth -= static_cast<double>(input->constant->shape().element_count());
  }
  for (const Edge* const output : node.outputs) {
    if (output->type.optional || !output->type.shape || !output->type.shape->is_static())
      return false;
    growth += static_cast<double>(output->type.shape->element_count());
  }
  return !node.op.is_effectful() && growth <= most_growth;
}

/// Nothing if the node fails. It is then left to fail in the request, where the error has context.
std::vector<Tensor> try_evaluating(const Node& node, const Evaluator& evaluate) {
  std::vector<Tensor> inputs;
  for (const Edge* const input : node.inputs) {
    inputs.push_back(input != nullptr ? input->constant->load() : Tensor());
  }
  try {
    return evaluate(node.op, inputs, node.outputs.size());
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void fold_constants(Graph& graph, const Evaluator& evaluate, Hoisting hoisting) {
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    if (!node.op.bodies().empty()) {
      simplify_control_flow(node, rewriter, hoisting,
                            [&](Graph& body) { fold_constants(body, evaluate, hoisting); });
      return;
    }
    if (changes_nothing(node)) {
      rewriter.forward(node.outputs[0], node.inputs[0]);
      return;
    }
    if (drops_nothing(node)) return rewriter.supersede({node.inputs[0]});
    if (node.op.is<ops::CastLike>()) {
      const auto& op = node.op.as<ops::CastLike>();
      rewriter.replace(ops::Cast{node.inputs[1]->type.dtype, op.saturate, op.round_mode},
                       {node.inputs[0]});
    }
    if (ConstantPtr weights = derived_weights(node))
      return rewriter.supersede({rewriter.graph().add_constant(std::move(weights))});
    if (node.op.traits().elementwise) flatten_scalars(node, rewriter);
    std::vector<Tensor> results;
    if (Tensor dims = known_dims(node)) {
      results.push_back(std::move(dims));
    } else if (worth_evaluating(node)) {
      results = try_evaluating(node, evaluate);
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      Edge* const output = node.outputs[index];
      rewriter.forward(output, rewriter.graph().add_constant(results[index], output->name));
    }
  });
}

}  // namespace troupe::ir
