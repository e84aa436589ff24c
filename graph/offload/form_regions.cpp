// Nodes are sorted into parties, and each node gets the first stage that comes after every stage of
// another party that it reads from. The nodes of one party and stage can then run as one, since no
// path leaves them and comes back.

#include <algorithm>
#include <map>
#include <ranges>

#include "graph/ir/attention_ops.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/internal_ops.hpp"
#include "graph/offload/offload.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

/// A region fails as a whole, and what was hoisted out of a loop must not fail anything else. So
/// the nodes that only feed one loop's captures are a party of their own, numbered from 1.
using Party = int;
constexpr Party general = 0;
/// Nodes that stay out of regions.
constexpr Party apart = -1;

/// With fewer nodes on the accelerator, copying the inputs and outputs would cost more than it
/// saves.
constexpr std::ptrdiff_t least_nodes = 3;

using Nodes = std::vector<const Node*>;

/// Notes that `other` is served too.
void join(std::optional<Party>& known, Party other) {
  if (!known || other == general) known = other;
  if (known != other && known != general) known = apart;
}

/// Whom a node's input serves, if the node serves `party` and is the last of `loops` so far.
Party served_by_input(const Node& node, std::size_t input, Party party, Party loops) {
  // These change at every step. A region that computed them would never be seen twice.
  if (node.op.is<ops::CachedAttention>() && input >= ops::CachedAttention::last_positions)
    return apart;
  return node.op.is<ops::Loop>() && input >= node.op.as<ops::Loop>().first_captured_input() ? loops
                                                                                            : party;
}

std::unordered_map<const Node*, Party> parties_of(const Graph& graph) {
  std::vector<std::optional<Party>> readers(graph.edges.size());
  for (const Edge* const result : results_of(graph)) readers[result->id] = general;

  std::unordered_map<const Node*, Party> parties;
  std::vector<bool> is_read_apart(graph.edges.size());
  Party loops = general;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    std::optional<Party> served = node.op.is_effectful() ? std::optional(general) : std::nullopt;
    for (const Edge* const output : node.outputs) {
      if (const std::optional<Party>& reader = readers[output->id]) join(served, *reader);
    }
    const Party party = served.value_or(general);
    // The host knows an input's shape from the start. Asking a region for it would split that.
    const bool tells_host = node.op.traits().reads_only_shape &&
                            node.inputs[0]->producer == nullptr &&
                            is_read_apart[node.outputs[0]->id];
    parties[&node] = is_recordable(node) && !tells_host ? party : apart;

    if (node.op.is<ops::Loop>()) ++loops;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const Edge* const input = node.inputs[index];
      if (input == nullptr) continue;
      join(readers[input->id], served_by_input(node, index, party, loops));
      if (parties[&node] == apart) is_read_apart[input->id] = true;
    }
  }
  return parties;
}

bool is_a_decision(const Node* node) {
  return node != nullptr && node->op.is<ops::Transfer>() && node->op.as<ops::Transfer>().decides;
}

/// In an order in which they can run.
std::map<std::pair<int, Party>, Nodes> groups_of(const Graph& graph) {
  std::unordered_map<const Node*, Party> parties = parties_of(graph);
  std::unordered_map<const Node*, int> stages;
  int last_effect = 0;
  for (const Node& node : graph.nodes) {
    // A loop's condition has to reach the host, unless the whole loop is recorded.
    if (is_a_decision(&node)) parties[&node] = apart;
    const Party party = parties[&node];
    // Stage 0 is for uploads, so that the first region need not be split around them.
    int stage = party == apart ? 0 : 1;
    // A branch's condition goes wherever the branch does.
    const bool decides = node.op.is<ops::If>() && is_a_decision(node.inputs[0]->producer);
    const Node* const decision = decides ? node.inputs[0]->producer : nullptr;
    for (const Edge* input : node.inputs) {
      if (decides && input == node.inputs[0]) input = decision->inputs[0];
      if (input == nullptr || input->producer == nullptr) continue;
      const bool crosses = parties[input->producer] != party;
      stage = std::max(stage, stages[input->producer] + static_cast<int>(crosses));
    }
    if (node.op.is_effectful()) stage = last_effect = std::max(stage, last_effect);
    stages[&node] = stage;
    if (decides) {
      stages[decision] = stage;
      parties[decision] = party;
    }
  }
  std::map<std::pair<int, Party>, Nodes> groups;
  for (const Node& node : graph.nodes) groups[{stages[&node], parties[&node]}].push_back(&node);
  return groups;
}

bool is_worth_recording(const Nodes& nodes) {
  return std::ranges::any_of(nodes, [](const Node* node) { return is_a_decision(node); }) ||
         std::ranges::count(nodes, Placement::accelerator, &Node::placement) >= least_nodes;
}

void add_alone(const Node& node, Copier& built) {
  // The body of a loop that is recorded as a whole has to stay flat.
  const bool stays_flat = node.placement == Placement::accelerator && node.op.is<ops::Loop>();
  built.copy(node, stays_flat ? node.op : node.op.map_bodies(&form_regions), built[node.inputs]);
}

}  // namespace

Graph form_regions(const Graph& graph) {
  Copier built(graph);
  for (const auto& [key, nodes] : groups_of(graph)) {
    if (key.second != apart && is_worth_recording(nodes)) {
      const std::string name = fmt::format("{} to {}", nodes.front()->name, nodes.back()->name);
      built.outline(nodes, ops::Region{}, name).placement = Placement::accelerator;
    } else {
      for (const Node* const node : nodes) add_alone(*node, built);
    }
  }
  return std::move(built).finish();
}

}  // namespace troupe::ir
