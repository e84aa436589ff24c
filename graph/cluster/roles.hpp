#pragma once

// Deciding for each node whether the client runs it or the workers do, and how they share it.

#include "graph/cluster/costs.hpp"
#include "graph/ir/control.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {

using NodeList = std::vector<const Node*>;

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

bool is_tied_to_client(const Node& node);
/// Calls `visit` with the first value of each auxiliary state in `node`.
void for_each_state(const Node& node, FunctionRef<void(const Edge&)> visit);

class Roles {
 public:
  Roles(const Costs& costs, const CompileOptions& options, const Capacities& workers);

  /// For some nodes of `graph`, in the order in which they are to stand. `loop` is null unless that
  /// is its body.
  std::vector<Assigned> assign(const NodeList& nodes, const Graph& graph, const Node* loop) const;
  /// The nodes of a body that are worth running once, before its loop, and the others.
  std::pair<NodeList, NodeList> sort_out_invariants(const Graph& body,
                                                    std::size_t parameters) const;
  bool is_named_to_spread(const Node& node) const;
  double seconds_of(const NodeList& nodes) const;

 private:
  double seconds_to_send(double bytes) const;
  Role role_of(const Node& node, double total) const;
  /// A node with a pin takes its bodies with it.
  bool must_stay(const Node& node) const;
  /// Whether the bodies of a node fit no worker, or would unbalance any split and are heavy enough
  /// to pay for a round trip each time they run.
  bool is_worth_spreading(const Node& node, double total) const;
  /// Whether nearly all of an iteration's work needs nothing of the one before.
  bool are_independent(const ops::Loop& loop, const Graph& body) const;
  /// If most of a body's work needs nothing of the iteration before, every worker gets a replica of
  /// that. A light remainder, such as a running sum, stays with the client.
  void replicate_iterations(std::vector<Assigned>& order, const Graph& body,
                            const ops::Loop& loop) const;

  const Costs& costs_;
  const CompileOptions& options_;
  const double worker_count_;
  std::ranges::minmax_result<std::size_t> room_{std::numeric_limits<std::size_t>::max(), 0};
  /// The slowest to any worker.
  LinkSpeed link_{std::numeric_limits<double>::infinity(), 0};
};

}  // namespace troupe::ir
