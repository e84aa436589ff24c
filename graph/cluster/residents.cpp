#include "graph/cluster/residents.hpp"

#include "graph/ir/copier.hpp"

namespace troupe::ir {
namespace {

/// One of the inputs or outputs of a Remote node.
struct RemotePort {
  std::size_t subgraph;
  std::size_t number;
};

/// Where the edges of a graph meet its Remote nodes. Each is by edge.
struct RemoteEnds {
  explicit RemoteEnds(const Graph& graph)
      : readers(graph.edges.size()), writers(graph.edges.size()) {
    for (const Node& node : graph.nodes) {
      if (!node.op.is<ops::Remote>()) continue;
      const std::size_t subgraph = node.op.as<ops::Remote>().subgraph;
      for (std::size_t input = 0; input < node.inputs.size(); ++input)
        readers[node.inputs[input]->id].push_back({subgraph, input});
      for (std::size_t output = 0; output < node.outputs.size(); ++output)
        writers[node.outputs[output]->id] = {subgraph, output};
    }
  }

  /// The Remote node that reads an edge, if nothing else does.
  std::optional<RemotePort> sole_reader(const Edge& edge) const {
    if (edge.uses != 1 || readers[edge.id].empty()) return std::nullopt;
    return readers[edge.id].front();
  }
  /// The one that writes an output of the graph, if nothing else reads that.
  std::optional<RemotePort> sole_writer(const Edge& edge) const {
    return edge.uses == 1 ? writers[edge.id] : std::nullopt;
  }

  std::vector<std::vector<RemotePort>> readers;
  std::vector<std::optional<RemotePort>> writers;
};

class Settler {
 public:
  Settler(Distribution& distribution, bool outputs_stay)
      : distribution_(distribution), outputs_stay_(outputs_stay) {}

  /// `is_invariant` says for each input whether a loop gives it the same value again and again.
  Graph settle(const Graph& graph, const std::vector<bool>& is_invariant) {
    const RemoteEnds ends(graph);
    std::vector<bool> repeats(graph.edges.size());
    for (std::size_t input = 0; input < is_invariant.size(); ++input) {
      const Edge& edge = *graph.inputs[input].edge;
      repeats[edge.id] = is_invariant[input];
      if (!is_invariant[input] || !can_stay(edge.type)) continue;
      for (const auto [subgraph, number] : ends.readers[edge.id])
        with_staying_input(subgraph, number).captures.push_back(number);
    }

    // By edge: how many of its uses do not need its elements here.
    std::vector<std::size_t> remote_uses;
    for (const auto& readers : ends.readers) remote_uses.push_back(readers.size());
    if (outputs_stay_ && !graph.is_body) {
      for (const Terminal& output : graph.outputs) ++remote_uses[output.edge->id];
    }

    Copier fresh(graph);
    for (const Node& node : graph.nodes) {
      if (node.op.is<ops::Loop>()) {
        add_loop(fresh, node, remote_uses);
      } else if (node.op.is<ops::If>()) {
        add_branch(fresh, node, repeats);
      } else {
        fresh.copy(node);
      }
    }
    if (!graph.is_body) note_ports(graph, ends, remote_uses);
    return std::move(fresh).finish();
  }

 private:
  Subgraph& with_staying_input(std::size_t number, std::size_t input) {
    Subgraph& subgraph = distribution_.subgraphs[number];
    subgraph.bytes[subgraph.graph->inputs[input].edge->id] = 0;
    return subgraph;
  }

  /// A lost value is computed again, which must have no effects.
  bool can_keep(std::size_t subgraph) const {
    return !distribution_.subgraphs[subgraph].has_effects;
  }

  void add_loop(Copier& fresh, const Node& node, std::vector<std::size_t>& remote_uses) {
    const auto& loop = node.op.as<ops::Loop>();
    const Graph& body = *node.op.bodies().front();
    std::vector<bool> is_captured(loop.first_captured_input() - 1);
    is_captured.resize(body.inputs.size(), true);
    const auto settled = [&](const Graph& same) { return settle(same, is_captured); };
    fresh.copy(node, node.op.map_bodies(settled), fresh[node.inputs]);

    const RemoteEnds ends(body);
    for (std::size_t state = 0; state < loop.carried; ++state) {
      const Edge& now = *body.inputs[1 + state].edge;
      const auto reader = ends.sole_reader(now);
      const auto writer = ends.sole_writer(*body.outputs[state].edge);
      if (!reader || !writer || reader->subgraph != writer->subgraph ||
          !can_keep(reader->subgraph) || !can_stay(now.type)) {
        continue;
      }
      with_staying_input(reader->subgraph, reader->number)
          .carries.push_back({writer->number, reader->number});
      ++remote_uses[node.inputs[ops::Loop::first_carried_input + state]->id];
      const Edge* const last = node.outputs[state];
      if (remote_uses[last->id] < last->uses)
        fresh.bind(last, fresh.derive(ops::Fetch{}, {fresh[last]}, "fetched"));
    }
  }

  void add_branch(Copier& fresh, const Node& node, const std::vector<bool>& repeats) {
    std::size_t next_input = first_captured_input(node.op, 0);
    const auto settled = [&](const Graph& body) {
      std::vector<bool> is_invariant;
      while (is_invariant.size() < body.inputs.size())
        is_invariant.push_back(repeats[node.inputs[next_input++]->id]);
      return settle(body, is_invariant);
    };
    fresh.copy(node, node.op.map_bodies(settled), fresh[node.inputs]);
  }

  void note_ports(const Graph& model, const RemoteEnds& ends,
                  const std::vector<std::size_t>& remote_uses) {
    for (std::size_t input = 0; input < model.inputs.size(); ++input) {
      const Edge& edge = *model.inputs[input].edge;
      distribution_.takes_residents.push_back(remote_uses[edge.id] == edge.uses);
      if (const auto reader = ends.sole_reader(edge))
        distribution_.subgraphs[reader->subgraph].model_inputs[input] = reader->number;
    }
    for (std::size_t output = 0; output < model.outputs.size(); ++output) {
      const Edge& edge = *model.outputs[output].edge;
      const auto writer = ends.sole_writer(edge);
      if (writer && can_keep(writer->subgraph) && can_stay(edge.type))
        distribution_.subgraphs[writer->subgraph].model_outputs[output] = writer->number;
    }
  }

  Distribution& distribution_;
  const bool outputs_stay_;
};

}  // namespace

bool can_stay(const Type& type) {
  if (type.kind != Value::Kind::tensor || type.optional || !dtypes::all.contains(type.dtype) ||
      type.dtype == DType::string || dtypes::packed.contains(type.dtype)) {
    return false;
  }
  return !type.shape || !type.shape->is_static() ||
         byte_size(type.dtype, type.shape->element_count()) >= least_resident_bytes;
}

void settle_residents(Distribution& distribution, bool outputs_stay) {
  distribution.graph = Settler(distribution, outputs_stay).settle(distribution.graph, {});
}

}  // namespace troupe::ir
