#include "graph/mxnet/usage.hpp"

#include <algorithm>

#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

std::optional<std::size_t> rank_of_data(const SymbolGraph::Item& node, Translation::Rank rule,
                                        std::optional<std::size_t> own) {
  switch (rule) {
    using enum Translation::Rank;
    case as_output: return own;
    case of_images: return 4;
    case of_sequences: return 3;
    case below_output:
      return own.value_or(0) > 0 ? std::optional(own.value_or(0) - 1) : std::nullopt;
    case unknown: return std::nullopt;
    case by_kernel: break;
  }
  Parameters given = node.attributes;
  std::erase_if(given, [](const auto& each) {
    return each.first != "kernel" && each.first != "global_pool";
  });
  const Attributes window("kernel=() global_pool=False", given);
  return window.flag("global_pool") ? own : 2 + window.integers("kernel").size();
}

}  // namespace

std::span<const SymbolGraph::Entry> inputs_read_by(const SymbolGraph::Item& node) {
  const Translation* const translation = find_translation(node.op);
  const bool has_label =
      translation != nullptr && translation->inputs.ends_with('?') && node.inputs.size() == 2;
  return std::span(node.inputs).first(node.inputs.size() - (has_label ? 1 : 0));
}

std::vector<Usage> find_usage(const SymbolGraph& graph) {
  constexpr std::array weights{"weight",      "bias",       "gamma",     "beta",
                               "moving_mean", "moving_var", "parameters"};
  std::vector<Usage> usage(graph.nodes.size());
  const auto read = [&](const SymbolGraph::Entry& entry) -> Usage& {
    Usage& source = usage[entry.node];
    source.is_needed = true;
    source.outputs = std::max(source.outputs, entry.output + 1);
    return source;
  };
  std::ranges::for_each(graph.heads, read);
  for (std::size_t number = graph.nodes.size(); number-- > 0;) {
    if (!usage[number].is_needed) continue;
    const SymbolGraph::Item& node = graph.nodes[number];
    const Translation* const translation = find_translation(node.op);
    const std::vector<std::string_view> names =
        words_of(translation != nullptr ? translation->inputs : "");
    for (std::size_t index = 0; const SymbolGraph::Entry& entry : inputs_read_by(node)) {
      Usage& source = read(entry);
      source.is_weight |= index < names.size() && std::ranges::count(weights, names[index]) > 0;
      if (index++ == 0 && translation != nullptr && entry.output == 0 && !source.rank) {
        source.rank = rank_of_data(node, translation->rank, usage[number].rank);
      }
    }
  }
  return usage;
}

}  // namespace troupe::mxnet
