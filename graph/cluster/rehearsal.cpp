#include "graph/cluster/rehearsal.hpp"

#include "graph/ir/copier.hpp"
#include "support/fail.hpp"
#include "support/parse_number.hpp"

namespace troupe::ir {

Graph Rehearsal::stand_in_for(const Graph& original) {
  Copier fresh(original);
  for (const Node& node : original.nodes) {
    if (node.op.traits().effectful) {
      for (const Edge* const output : node.outputs) {
        fresh.bind(output, fresh.graph().add_constant(typical_value(output->type).tensor()));
      }
      continue;
    }
    const Op op = node.op.map_bodies([&](const Graph& body) { return stand_in_for(body); });
    Node& twin = fresh.copy(node, op, fresh[node.inputs]);
    twin.name += fmt::format(" #{}", tallies_.size());
    tallies_.push_back({&node});
  }
  return std::move(fresh).finish();
}

void Rehearsal::note(std::string_view name, const NodeCost& cost) {
  std::size_t number = 0;
  const std::string_view digits = name.substr(name.rfind('#') + 1);
  if (parse_number(digits, number) != std::errc() || number >= tallies_.size()) return;
  Tally& tally = tallies_[number];
  tally.sum.seconds += cost.seconds;
  tally.sum.output_bytes += cost.output_bytes;
  ++tally.runs;
}

void Rehearsal::end_pass() {
  for (Tally& tally : tallies_) {
    const int runs = std::exchange(tally.runs, 0);
    if (runs == 0) continue;
    const NodeCost sum = std::exchange(tally.sum, {});
    const NodeCost mean{sum.seconds / runs, sum.output_bytes / runs};
    if (!tally.least || mean.seconds < tally.least->seconds) tally.least = mean;
  }
}

Costs Rehearsal::costs() const {
  Costs costs;
  for (const Tally& tally : tallies_) {
    if (tally.least) costs.set(*tally.original, *tally.least);
  }
  return costs;
}

}  // namespace troupe::ir
