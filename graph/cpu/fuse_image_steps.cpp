// Rules that save whole passes over an image.

#include <algorithm>
#include <unordered_set>

#include "graph/cpu/passes.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/rewriter.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// `node` is a BatchNormalization, or may be the activation after one.
void fuse_batch_norm(Node& node, Rewriter& rewriter) {
  const std::optional<ops::Activation> activation = activation_of(node);
  const Node* const norm = activation ? absorbable<ops::BatchNormalization>(node.inputs[0])
                                      : made_by<ops::BatchNormalization>(node.outputs[0]);
  if (norm == nullptr || norm->outputs.size() != 1) return;
  const Type& type = norm->outputs[0]->type;
  if (type.dtype != DType::float32 || !type.shape || type.shape->rank() < 3) return;
  const std::optional<ChannelAffine> affine = affine_of_batch_norm(*norm);
  if (!affine || affine->scale.empty()) return;

  Edges inputs;
  for (const std::vector<double>& terms : {affine->scale, affine->shift}) {
    inputs.push_back(rewriter.graph().add_constant(
        Tensor::of<double>({std::ssize(terms)}, terms).cast(DType::float32)));
  }
  const Node* const join = absorbable<ops::Concat>(norm->inputs[0]);
  const Edges parts = join != nullptr && join->op.as<ops::Concat>().axis == 1
                          ? join->inputs
                          : Edges{norm->inputs[0]};
  inputs.insert(inputs.end(), parts.begin(), parts.end());
  node.name = norm->name;
  rewriter.replace(ops::FusedBatchNorm{activation.value_or(ops::Activation{})}, inputs);
}

/// If `edge` is a view of bytes that were cast to float32, the same view of the bytes.
Term as_bytes(const Edge* edge, Pen& pen, int reach = 4) {
  if (const Node* const cast = absorbable<ops::Cast>(edge))
    return cast->inputs[0]->type.dtype == DType::uint8 ? pen(cast->inputs[0]) : Term();
  const Node* const view = absorbable<ops::Transpose, ops::Unsqueeze, ops::Slice>(edge);
  if (view == nullptr || reach == 0) return {};
  Terms inputs = pen(view->inputs);
  inputs[0] = as_bytes(view->inputs[0], pen, reach - 1);
  return inputs[0] ? emit(view->op, inputs, 1)[0] : Term();
}

void resize_bytes(Node& node, Rewriter& rewriter) {
  if (node.outputs[0]->type.dtype != DType::float32) return;
  Pen pen = rewriter.pen();
  const Term bytes = as_bytes(node.inputs[0], pen);
  if (!bytes) return;
  Operands inputs = node.inputs;
  inputs.set(0, bytes.edge());
  rewriter.replace(ops::ResizeBytes{node.op.as<ops::Resize>()}, std::move(inputs));
}

}  // namespace

void fuse_image_steps(Graph& graph) {
  const Census census(graph);
  const auto fuse = [](Graph& target) {
    // The fused form has its channels last, so it is for values that a convolution reads.
    std::unordered_set<const Edge*> convolved;
    for (const Node& node : target.nodes) {
      if (node.op.traits().channels_last) convolved.insert(node.inputs[0]);
    }
    Rewriter::sweep(target, [&](Node& node, Rewriter& rewriter) {
      if (node.op.is<ops::Resize>()) {
        resize_bytes(node, rewriter);
      } else if (node.outputs.size() == 1 && convolved.contains(node.outputs[0])) {
        fuse_batch_norm(node, rewriter);
      }
    });
  };
  run_pass(graph, "fuses steps on images", fuse,
           census.has<ops::BatchNormalization, ops::Resize>());
  if (census.has_bodies) rewrite_bodies(graph, &fuse_image_steps);
}

}  // namespace troupe::ir
