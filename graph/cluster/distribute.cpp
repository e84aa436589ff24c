#include "graph/cluster/distribute.hpp"

#include <algorithm>

#include "graph/cluster/passages.hpp"
#include "graph/cluster/residents.hpp"
#include "graph/cluster/roles.hpp"
#include "graph/custom/binding.hpp"
#include "graph/ir/copier.hpp"
#include "graph/serialization/encoding.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::ir {
namespace {

void require_known(const std::string& name, const std::vector<std::string>& names,
                   std::string_view kind) {
  if (std::ranges::count(names, name) > 0) return;
  fail(ErrorCode::invalid_argument, "there is no {} {}{}", kind, in_quotes(name),
       suggestion(name, names));
}

void set_pins(Graph& graph, const std::vector<Pin>& pins) {
  for (Node& node : graph.nodes) {
    const auto pin = std::ranges::find(pins, node.name, &Pin::node);
    if (pin == pins.end()) continue;
    for_each_within(node, [&](const Node& inner) {
      require(!is_tied_to_client(inner), "node {} cannot be pinned: {} must stay in this process",
              in_quotes(node.name), in_quotes(inner.name));
    });
    node.op.set_pin(pin - pins.begin());
  }
  rewrite_bodies(graph, [&](Graph& body) { set_pins(body, pins); });
}

class Distributor {
 public:
  Distributor(const Costs& costs, const CompileOptions& options, const Capacities& workers)
      : costs_(costs), options_(options), roles_(costs, options, workers) {}

  Graph rebuild(const Graph& graph) {
    Copier fresh(graph);
    add_nodes(fresh, Excerpt::whole(graph).nodes, graph, nullptr);
    return std::move(fresh).finish();
  }

  std::vector<Subgraph> subgraphs;

 private:
  /// Some nodes of `graph`. `loop` is null unless that is its body.
  void add_nodes(Copier& fresh, const NodeList& all, const Graph& graph, const Node* loop) {
    const double total = roles_.seconds_of(all);
    const std::vector<Assigned> order = roles_.assign(all, graph, loop);
    for (auto next = order.begin(); next != order.end();) {
      const Role role = next->role;
      NodeList nodes;
      for (; next != order.end() && next->role == role; ++next) nodes.push_back(next->node);
      if (role.kind == Role::Kind::local) {
        for (const Node* const node : nodes) add_local(fresh, *node);
      } else {
        add_remote(fresh, nodes, role.kind, total).takes_all |=
            loop != nullptr && roles_.is_named_to_spread(*loop);
      }
    }
  }

  void add_local(Copier& fresh, const Node& node) {
    if (node.op.is<ops::Loop>()) return add_spread_loop(fresh, node);
    const auto rebuilt = [&](const Graph& body) { return rebuild(body); };
    fresh.copy(node, node.op.map_bodies(rebuilt), fresh[node.inputs]);
  }

  /// The work that is the same in every iteration becomes a subgraph before the loop. Only the loop
  /// reads its results, so a failure of it fails no request in which the loop does not run.
  void add_spread_loop(Copier& fresh, const Node& node) {
    const auto& loop = node.op.as<ops::Loop>();
    const Graph& written = *node.op.bodies().front();
    const Edges inputs = fresh[node.inputs];
    const Edges own(inputs.begin(),
                    inputs.begin() + static_cast<std::ptrdiff_t>(loop.first_captured_input()));
    Body body(fresh.graph(), loop, own);
    Copier outside(Pen{fresh.graph()});
    Copier inside(body, &outside);
    for (std::size_t index = 0; index < written.inputs.size(); ++index) {
      const Edge* const input = written.inputs[index].edge;
      if (index >= body.parameters().size()) {
        outside.bind(input, inputs[1 + index]);
        continue;
      }
      // A subgraph keeps the types that its inputs have when it is cut out.
      body.parameters()[index]->type = input->type;
      inside.bind(input, body.parameters()[index]);
    }

    const auto [invariant, varying] = roles_.sort_out_invariants(written, body.parameters().size());
    if (!invariant.empty()) {
      add_remote(outside, invariant,
                 options_.replicate ? Role::Kind::replicated : Role::Kind::split,
                 costs_.seconds(node));
    }
    add_nodes(inside, varying, written, &node);
    body.add_outputs(inside[results_of(written)]);
    const ControlNode rebuilt = std::move(body).to_loop(loop, own);
    fresh.copy(node, Op(rebuilt.op).with_options_of(node.op), rebuilt.inputs);
  }

  Subgraph& add_remote(Copier& fresh, const NodeList& nodes, Role::Kind kind, double total) {
    Subgraph subgraph{.is_replicated = kind == Role::Kind::replicated,
                      .share = kind == Role::Kind::split ? roles_.seconds_of(nodes) / total : 0,
                      .takes_all = options_.use_all_workers,
                      .is_guessed = costs_.is_guessed()};
    const std::size_t number = subgraphs.size();
    subgraph.graph =
        fresh.outline(nodes, ops::Remote{number}, name_of_subgraph(number)).op.bodies().front();
    subgraph.has_state = has_stateful_node(*subgraph.graph);
    subgraph.bytes.resize(subgraph.graph->edges.size());
    for (auto twin = subgraph.graph->nodes.begin(); const Node* const node : nodes) {
      claim_states(*node);
      subgraph.seconds.push_back(costs_.seconds(*node));
      subgraph.has_effects |= node->op.is_effectful();
      for (std::size_t index = 0; index < node->outputs.size(); ++index) {
        subgraph.bytes[twin->outputs[index]->id] = costs_.bytes(*node->outputs[index]);
      }
      for (std::size_t index = 0; index < node->inputs.size(); ++index) {
        if (const Edge* const input = node->inputs[index]; input != nullptr && !input->constant)
          subgraph.bytes[twin->inputs[index]->id] = costs_.bytes(*input);
      }
      ++twin;
    }
    return subgraphs.emplace_back(std::move(subgraph));
  }

  void claim_states(const Node& node) {
    for_each_state(node, [&](const Edge& state) {
      if (keepers_.emplace(state.constant.get(), subgraphs.size()).first->second !=
          subgraphs.size()) {
        fail(
            ErrorCode::unsupported,
            "node {} shares a state with one that a callback, a pin or a spread loop parts it from",
            in_quotes(node.name));
      }
    });
  }

  const Costs& costs_;
  const CompileOptions& options_;
  const Roles roles_;
  /// The subgraph that has each state.
  std::unordered_map<const Constant*, std::size_t> keepers_;
};

/// Even a graph that only passes its inputs on does so through its workers.
Graph with_identities(const Graph& graph) {
  Copier fresh(graph);
  Edges results = fresh[results_of(graph)];
  for (Edge*& result : results) result = fresh.derive(ops::Identity{}, {result}, "passed on");
  return std::move(fresh).finish(results);
}

}  // namespace

void apply_pins(Graph& graph, const CompileOptions& options) {
  std::vector<std::string> names;
  std::vector<std::string> loops;
  for_each_node(graph, [&](const Node& node) {
    names.push_back(node.name);
    if (node.op.is<ops::Loop>()) loops.push_back(node.name);
  });
  for (const Pin& pin : options.pins) require_known(pin.node, names, "node to pin");
  for (const std::string& loop : options.spread) require_known(loop, loops, "loop to spread");
  if (!options.pins.empty()) set_pins(graph, options.pins);
}

Distribution distribute(const Graph& graph, const Costs& costs, const CompileOptions& options,
                        const Capacities& workers) {
  Distributor distributor(costs, options, workers);
  Distribution distribution{graph.nodes.empty() ? distributor.rebuild(with_identities(graph))
                                                : distributor.rebuild(graph),
                            std::move(distributor.subgraphs)};
  settle_residents(distribution, options.outputs_stay_on_device);
  const bool narrows = options.precision == Precision::f16 || options.precision == Precision::bf16;
  for (Subgraph& subgraph : distribution.subgraphs) {
    if (!subgraph.is_replicated) choose_passages(subgraph, narrows);
  }
  return distribution;
}

}  // namespace troupe::ir
