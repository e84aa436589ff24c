#include "actors/nodes/recorded/passing_caches.hpp"

#include <algorithm>
#include <map>

#include "graph/ir/attention_ops.hpp"
#include "kernels/cache_positions.hpp"

namespace troupe::actors {
namespace {

using Cached = ops::CachedAttention;

/// The number of the terminal that has `edge`, or else their count.
std::size_t place_among(const std::vector<ir::Terminal>& terminals, const ir::Edge* edge) {
  return std::ranges::find(terminals, edge, &ir::Terminal::edge) - terminals.begin();
}

}  // namespace

PassingCaches::PassingCaches(const Plan& body) {
  const ir::Graph& graph = *body.outline;
  // For each of the region's inputs, how often these nodes read it.
  std::map<std::size_t, std::size_t> reads;
  auto planned = body.nodes.begin();
  for (const ir::Node& node : graph.nodes) {
    const PlanNode& own = *planned++;
    if (!node.op.is<Cached>() || node.input(Cached::bias) != nullptr) continue;
    Layer& layer = layers_.emplace_back(Layer{&own, {}, {}});
    for (std::size_t index = Cached::past_key; std::size_t& input : layer.inputs)
      ++reads[input = place_among(graph.inputs, node.inputs[index++])];
    for (std::size_t index = 1; std::size_t& output : layer.outputs) {
      const ir::Edge* const present = node.outputs[index++];
      output = present->uses == 1 ? place_among(graph.outputs, present) : graph.outputs.size();
    }
  }

  const auto has_no_other_reader = [&](const auto& read) {
    return read.first < graph.inputs.size() && graph.inputs[read.first].edge->uses == read.second;
  };
  const auto only_leaves = [&](const Layer& layer) {
    return std::ranges::max(layer.outputs) < graph.outputs.size();
  };
  if (!std::ranges::all_of(reads, has_no_other_reader) ||
      !std::ranges::all_of(layers_, only_leaves))
    layers_.clear();
}

std::vector<const PlanNode*> PassingCaches::nodes() const {
  std::vector<const PlanNode*> all;
  for (const Layer& layer : layers_) all.push_back(layer.node);
  return all;
}

std::vector<Tensor> PassingCaches::without_lengths(std::vector<Tensor> inputs) const {
  for (const Layer& layer : layers_) {
    for (std::size_t index = 0; index < layer.inputs.size(); ++index) {
      Tensor& input = inputs[layer.inputs[index]];
      if (!input) continue;
      Shape shape = input.shape();
      if (index < layer.outputs.size() && shape.rank() == 4) shape[2] = 0;
      input = Tensor::zeros(input.dtype(), shape);
    }
  }
  return inputs;
}

std::vector<kernels::Copy> PassingCaches::grow(Submission& submission, const RecordedBody& recorded,
                                               std::span<const Tensor> inputs,
                                               std::span<Value> outputs) const {
  if (layers_.empty()) return {};
  std::vector<std::int64_t> words;
  auto layout = recorded.layouts().begin();
  for (const auto& [node, from, to] : layers_) {
    const kernels::GrownCaches grown(
        submission.context(), layout++->steps,
        {inputs[from[0]], inputs[from[1]], inputs[from[2]], inputs[from[3]]});
    for (std::size_t index = 0; index < to.size(); ++index)
      outputs[to[index]] = grown.caches[index];
    words.insert(words.end(), grown.layout.begin(), grown.layout.end());
  }

  const Tensor all = submission.upload(ir::list_of(words));
  std::vector<kernels::Copy> copies;
  for (std::int64_t start = 0; const auto& [place, steps] : recorded.layouts())
    copies.push_back(
        {narrow(all, 0, std::exchange(start, start + place.size()), place.size()), place});
  return copies;
}

}  // namespace troupe::actors
