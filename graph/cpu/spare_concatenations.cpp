// A Concat of channels copies every pixel. These rules have its reader take the parts one by one.

#include <algorithm>
#include <unordered_set>

#include "graph/cpu/passes.hpp"
#include "graph/ops/layers/window_geometry.hpp"
#include "graph/passes/match.hpp"
#include "graph/passes/pass_log.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/tensor/tensor_body.hpp"

namespace troupe::ir {
namespace {

std::int64_t channels_of(const Edge* images) { return dim_from_end(*images, 2); }

/// The input of the convolution that makes `images`, if that keeps their size. Or else themselves.
const Edge* source_of_size(const Edge* images) {
  const Node* const node = made_by<ops::Conv, ops::FusedConv>(images);
  if (node == nullptr || node->input(residual_input) != nullptr || !node->inputs[1]->constant)
    return images;
  const Shape& filters = node->inputs[1]->constant->shape();
  const Geometry geometry =
      conv_geometry(fused_conv_of(*node).conv, Shape::filled(filters.rank(), dynamic), filters);
  for (std::size_t axis = 0; axis < geometry.kernel.rank(); ++axis) {
    if (geometry.strides[axis] != 1 ||
        geometry.pad_before[axis] + geometry.pad_after[axis] != geometry.extent(axis) - 1)
      return images;
  }
  return node->inputs[0];
}

class Sparing {
 public:
  void operator()(Node& node, Rewriter& rewriter) {
    if (node.op.is<ops::MaxPool>() && node.outputs.size() == 1) pool_parts(node, rewriter);
    if (node.op.is<ops::Conv, ops::FusedConv>()) convolve_parts(node, rewriter);
  }

 private:
  /// Those of a Concat that nothing else reads. It has to stay if it may refuse their sizes.
  Edges parts_of(const Edge* images) const {
    constexpr std::int64_t fewest_channels = 16;
    const Node* const join = absorbable<ops::Concat>(images);
    if (join == nullptr || join->op.as<ops::Concat>().axis != 1 ||
        images->type.dtype != DType::float32)
      return {};
    const Edges& parts = join->inputs;
    const auto all = [&](const auto& holds) { return std::ranges::all_of(parts, holds); };
    const auto is_ample = [](const Edge* part) {
      return part->type.shape.value_or(Shape()).rank() == 4 && channels_of(part) >= fewest_channels;
    };
    const auto is_static = [](const Edge* part) {
      return part->type.shape.value_or(Shape()).is_static();
    };
    const auto is_sibling = [&](const Edge* part) {
      return source_of_size(part) == source_of_size(parts[0]);
    };
    return all(is_ample) && (pooled_.contains(images) || all(is_static) || all(is_sibling))
               ? parts
               : Edges();
  }

  /// What is joined afterwards is smaller.
  void pool_parts(Node& node, Rewriter& rewriter) {
    const auto& strides = node.op.as<ops::MaxPool>().window.strides;
    if (std::ranges::none_of(strides, [](std::int64_t each) { return each > 1; })) return;
    Edges parts = parts_of(node.inputs[0]);
    if (parts.empty()) return;
    for (Edge*& part : parts) part = rewriter.pen().add(node.op, {part})[0];
    rewriter.replace(ops::Concat{1}, parts);
    pooled_.insert(node.outputs[0]);
  }

  /// Each part adds to the sums of those before it, which pays if the filters are few.
  void convolve_parts(Node& node, Rewriter& rewriter) const {
    constexpr std::int64_t most_weights = 64 << 10;
    const ConstantPtr constant = node.inputs[1]->constant;
    const Edges parts = parts_of(node.inputs[0]);
    const ops::FusedConv whole = fused_conv_of(node);
    if (parts.empty() || !constant || whole.conv.group != 1) return;
    const Shape& shape = constant->shape();
    if (shape.slice(2) != Shape{1, 1} || shape.element_count() > most_weights ||
        (std::ssize(parts) - 1) * shape[0] * 2 > shape[1])
      return;
    const Tensor weights = constant->load();
    std::int64_t done = 0;
    const auto filters_for = [&](const Edge* part) {
      const std::int64_t first = std::exchange(done, done + channels_of(part));
      return rewriter.graph().add_constant(clone(narrow(weights, 1, first, done - first)));
    };
    Edge* sums = node.input(residual_input);
    for (Edge* const part : std::span(parts).first(parts.size() - 1)) {
      Edges inputs{part, filters_for(part)};
      if (sums != nullptr) inputs.insert(inputs.end(), {nullptr, sums});
      sums = rewriter.pen().add(Op(ops::FusedConv{whole.conv}), inputs)[0];
    }
    rewriter.replace(whole,
                     {parts.back(), filters_for(parts.back()), node.input(bias_input), sums});
  }

  std::unordered_set<const Edge*> pooled_;
};

}  // namespace

void spare_concatenations(Graph& graph) {
  const Census census(graph);
  const auto spare = [](Graph& target) {
    Sparing sparing;
    Rewriter::sweep(target, [&](Node& node, Rewriter& rewriter) { sparing(node, rewriter); });
  };
  run_pass(graph, "spares concatenations", spare,
           census.has_channels_last && census.has<ops::Concat>());
  if (census.has_bodies) rewrite_bodies(graph, &spare_concatenations);
}

}  // namespace troupe::ir
