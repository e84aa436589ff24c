#include "graph/cluster/distribute.hpp"

#include <algorithm>

#include "graph/cluster/passages.hpp"
#include "graph/cluster/residents.hpp"
#include "graph/custom/binding.hpp"
#include "graph/ir/copier.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"
#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::ir {
namespace {

using Nodes = std::vector<const Node*>;

void require_known(const std::string& name, const std::vector<std::string>& names,
                   std::string_view kind) {
  if (std::ranges::count(names, name) > 0) return;
  fail(ErrorCode::invalid_argument, "there is no {} {}{}", kind, in_quotes(name),
       suggestion(name, names));
}

bool is_tied_to_client(const Node& node) {
  return node.op.is<ops::Callback>() ||
         node.any_value([](const Edge& edge) { return edge.type.kind == Value::Kind::object; });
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

/// Calls `visit` with the first value of each auxiliary state in `node`.
void for_each_state(const Node& node, FunctionRef<void(const Edge&)> visit) {
  for_each_within(node, [&](const Node& inner) {
    if (!inner.op.is<ops::CustomNode>()) return;
    const auto& custom = inner.op.as<ops::CustomNode>();
    for (const Edge* const state :
         std::span(inner.inputs).subspan(custom.argument_count(), custom.state_count())) {
      if (state->constant) visit(*state);
    }
  });
}

/// Neighbours of the same role become one subgraph.
struct Role {
  enum class Kind : std::uint8_t { local, replicated, split, effects };

  Kind kind;
  /// Only of effects, which no partition can separate later.
  std::optional<std::size_t> pin{};

  friend bool operator==(const Role&, const Role&) = default;
};

struct Assigned {
  const Node* node;
  Role role;
};

class Distributor {
 public:
  Distributor(const Costs& costs, const CompileOptions& options, const Capacities& workers)
      : costs_(costs), options_(options), worker_count_(static_cast<double>(workers.size())) {
    for (const auto& [number, worker] : workers) {
      room_ = {std::min(room_.min, worker.room), std::max(room_.max, worker.room)};
      link_ = slower_of(link_, worker.from_client);
    }
  }

  Graph rebuild(const Graph& graph) {
    Copier fresh(graph);
    add_nodes(fresh, Excerpt::whole(graph).nodes, graph, nullptr);
    return std::move(fresh).finish();
  }

  std::vector<Subgraph> subgraphs;

 private:
  /// Some nodes of `graph`. `loop` is null unless that is its body.
  void add_nodes(Copier& fresh, const Nodes& all, const Graph& graph, const Node* loop) {
    const double total = seconds_of(all);
    std::vector<Assigned> order;
    for (const Node* const node : all) order.push_back({node, role_of(*node, total)});
    keep_states_together(order);
    if (loop != nullptr) {
      order = with_casts_early(order);
      if (!options_.replicate) replicate_iterations(order, graph, loop->op.as<ops::Loop>());
      keep_light_ending(order);
    }

    for (auto next = order.begin(); next != order.end();) {
      const Role role = next->role;
      Nodes nodes;
      for (; next != order.end() && next->role == role; ++next) nodes.push_back(next->node);
      if (role.kind == Role::Kind::local) {
        for (const Node* const node : nodes) add_local(fresh, *node);
      } else {
        add_remote(fresh, nodes, role.kind, total).takes_all |=
            loop != nullptr && is_named_to_spread(*loop);
      }
    }
  }

  bool is_named_to_spread(const Node& node) const {
    return node.op.is<ops::Loop>() && std::ranges::count(options_.spread, node.name) > 0;
  }

  double seconds_to_send(double bytes) const {
    return 2 * seconds_to_handle(bytes) + link_.seconds_for(bytes);
  }

  Role role_of(const Node& node, double total) const {
    if (must_stay(node) || is_worth_spreading(node, total)) return {Role::Kind::local};
    if (options_.replicate) return {Role::Kind::replicated};
    if (node.op.is_effectful()) return {Role::Kind::effects, node.op.pin()};
    return {Role::Kind::split};
  }

  /// A node with a pin takes its bodies with it.
  bool must_stay(const Node& node) const {
    bool stays = false;
    for_each_within(node, [&](const Node& inner) {
      stays |= is_tied_to_client(inner) || (&inner != &node && inner.op.pin()) ||
               is_named_to_spread(inner);
    });
    return stays && !node.op.pin();
  }

  /// Whether the bodies of a node fit no worker, or would unbalance any split and are heavy enough
  /// to pay for a round trip each time they run.
  bool is_worth_spreading(const Node& node, double total) const {
    if (node.op.bodies().empty() || node.op.pin() || options_.replicate) return false;
    if (worker_count_ > 1 && weight_bytes(Nodes{&node}) > room_.max) return true;
    if (costs_.seconds(node) < 1.5 * total / worker_count_) return false;
    return std::ranges::any_of(node.op.bodies(), [&](const auto& body) {
      // A loop's captured values are sent only once.
      const std::size_t sent = node.op.is<ops::Loop>()
                                   ? node.op.as<ops::Loop>().first_captured_input() - 1
                                   : body->inputs.size();
      double bytes = 0;
      for (const Terminal& input : std::span(body->inputs).first(sent))
        bytes += costs_.bytes(*input.edge);
      for (const Terminal& output : body->outputs) bytes += costs_.bytes(*output.edge);
      constexpr double least_gain = 10;
      return costs_.seconds(*body) > least_gain * seconds_to_send(bytes);
    });
  }

  /// Whatever lies between two users of a state joins them.
  static void keep_states_together(std::vector<Assigned>& order) {
    std::unordered_map<const Constant*, std::size_t> last_users;
    for (std::size_t index = 0; index < order.size(); ++index) {
      for_each_state(*order[index].node,
                     [&](const Edge& state) { last_users[state.constant.get()] = index; });
    }
    for (std::size_t index = 0, until = 0; index < order.size(); ++index) {
      Role& role = order[index].role;
      const bool is_free = role.kind != Role::Kind::local && !order[index].node->op.pin();
      if (index > 0 && index <= until && is_free &&
          order[index - 1].role.kind == Role::Kind::effects) {
        role = order[index - 1].role;
      }
      for_each_state(*order[index].node, [&](const Edge& state) {
        until = std::max(until, last_users[state.constant.get()]);
      });
    }
  }

  /// If most of a body's work needs nothing of the iteration before, every worker gets a replica of
  /// that. A light remainder, such as a running sum, stays with the client.
  void replicate_iterations(std::vector<Assigned>& order, const Graph& body,
                            const ops::Loop& loop) const {
    std::vector<bool> waits(body.edges.size());
    for (std::size_t state = 0; state < loop.carried; ++state) {
      waits[body.inputs[1 + state].edge->id] = true;
    }
    Nodes free;
    Nodes bound;
    for (const auto& [node, role] : order) {
      const bool is_bound =
          role.kind != Role::Kind::split || node->op.pin() ||
          std::ranges::any_of(node->inputs, [&](const Edge* in) { return in && waits[in->id]; });
      for (const Edge* const output : node->outputs) waits[output->id] = is_bound;
      (is_bound ? bound : free).push_back(node);
    }
    if (loop.body_decides || seconds_of(free) < seconds_of(bound) ||
        weight_bytes(free) > room_.min) {
      return;
    }
    const bool is_light = seconds_of(bound) < std::max(seconds_to_send(0), seconds_of(free) / 20) &&
                          weight_bytes(bound) == 0;
    const std::unordered_set<const Node*> replicated(free.begin(), free.end());
    for (auto& [node, role] : order) {
      if (replicated.contains(node)) {
        role.kind = Role::Kind::replicated;
      } else if (is_light && role.kind == Role::Kind::split && !node->is_fixed() &&
                 node->op.bodies().empty()) {
        role.kind = Role::Kind::local;
      }
    }
    std::ranges::stable_partition(
        order, [&](const Assigned& each) { return replicated.contains(each.node); });
  }

  /// Puts each Cast right behind the node that it reads. One that followed a callback would take a
  /// carried value to another subgraph, by way of the client.
  static std::vector<Assigned> with_casts_early(const std::vector<Assigned>& order) {
    std::unordered_map<const Node*, std::size_t> places;
    std::unordered_map<const Node*, Role> roles;
    for (std::size_t index = 0; const auto& [node, role] : order) {
      const Node* const source = node->op.is<ops::Cast>() ? node->inputs[0]->producer : nullptr;
      // Only text can fail to be cast.
      const bool moves = roles.contains(source) && roles.at(source) == role &&
                         node->inputs[0]->type.dtype != DType::string;
      places[node] = moves ? places.at(source) : index++;
      roles[node] = role;
    }
    std::vector<Assigned> sorted = order;
    std::ranges::stable_sort(sorted, {},
                             [&](const Assigned& each) { return places.at(each.node); });
    return sorted;
  }

  /// What follows a body's last callback is often only its count and its condition, which are not
  /// worth a second round trip.
  static void keep_light_ending(std::vector<Assigned>& order) {
    const auto is_light = [](const Assigned& each) {
      const Node& node = *each.node;
      return each.role.kind != Role::Kind::local && !node.is_fixed() && !node.op.is_effectful() &&
             node.op.bodies().empty() &&
             !node.any_value([](const Edge& edge) { return can_stay(edge.type); });
    };
    const auto last_local = std::find_if_not(order.rbegin(), order.rend(), is_light);
    if (last_local == order.rend() || last_local->role.kind != Role::Kind::local) return;
    for (auto each = order.rbegin(); each != last_local; ++each) each->role = {Role::Kind::local};
  }

  double seconds_of(const Nodes& nodes) const {
    double total = 0;
    for (const Node* const node : nodes) total += costs_.seconds(*node);
    return total;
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

    const auto [invariant, varying] = sort_out_invariants(written, body.parameters().size());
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

  /// The nodes of a body that are worth running once, before its loop, and the others.
  std::pair<Nodes, Nodes> sort_out_invariants(const Graph& body, std::size_t parameters) const {
    std::vector<bool> varies(body.edges.size());
    for (std::size_t index = 0; index < parameters; ++index)
      varies[body.inputs[index].edge->id] = true;
    Nodes invariant;
    Nodes varying;
    for (const Node& node : body.nodes) {
      const bool stays = node.is_fixed() || node.op.is_effectful() || !node.op.bodies().empty() ||
                         is_tied_to_client(node) ||
                         node.any_value([&](const Edge& edge) -> bool { return varies[edge.id]; });
      for (const Edge* const output : node.outputs) varies[output->id] = stays;
      (stays ? varying : invariant).push_back(&node);
    }
    const bool pays = seconds_of(invariant) > seconds_to_handle(0) + seconds_of(varying) / 100 ||
                      weight_bytes(invariant) > 0;
    if (!options_.optimize || !pays) return {{}, Excerpt::whole(body).nodes};
    return {invariant, varying};
  }

  Subgraph& add_remote(Copier& fresh, const Nodes& nodes, Role::Kind kind, double total) {
    Subgraph subgraph{.is_replicated = kind == Role::Kind::replicated,
                      .share = kind == Role::Kind::split ? seconds_of(nodes) / total : 0,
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
  const double worker_count_;
  std::ranges::minmax_result<std::size_t> room_{std::numeric_limits<std::size_t>::max(), 0};
  /// The slowest to any worker.
  LinkSpeed link_;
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
