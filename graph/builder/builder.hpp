#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/ir/body.hpp"
#include "troupe/graph.hpp"

namespace troupe {

namespace ir {
class StoredWeights;
}

/// Crosses between the public builder and the graph inside it.
struct GraphAccess {
  using State = Graph::State;

  static const ir::Graph& ir(const Graph& graph);
  static Graph wrap(ir::Graph ir);
  /// As `Graph::load`, but the caller takes the checksums of `weights`.
  static Graph load(const std::filesystem::path& path, const LoadOptions& options,
                    ir::StoredWeights& weights);
  static Graph copy(const Graph& graph) { return wrap(ir(graph).copy()); }
  static State& state(const Graph& graph);
  /// That of the graph which made a symbol. Throws if the graph is gone.
  static State& state(Symbol symbol);

  static Symbol symbol(std::uint64_t scope, std::size_t edge);
  static std::pair<std::uint64_t, std::size_t> scope_and_edge(Symbol symbol);
};

/// The graph, and the bodies inside it whose lambdas are running. Each of those is a scope, with a
/// serial number that no other in the process has.
struct Graph::State {
  struct OpenBody {
    std::uint64_t serial;
    ir::Body* body;
  };

  explicit State(std::string name) : ir(std::move(name)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  /// Returns its serial number, by which symbols can find this graph for as long as it lasts.
  std::uint64_t add_scope();

  /// Where new nodes go.
  ir::Graph& innermost() { return open.empty() ? ir : open.back().body->graph(); }
  bool is_innermost(Symbol symbol) const {
    return GraphAccess::scope_and_edge(symbol).first == innermost_serial();
  }
  std::uint64_t innermost_serial() const { return open.empty() ? serial : open.back().serial; }
  /// For edges of `innermost`.
  Symbols symbols(const ir::Edges& edges) const;

  /// The symbol's edge in `innermost`, captured if it is from further out, or null for a default
  /// symbol. Errors name `reader`.
  ir::Edge* reach(Symbol symbol, std::string_view reader);
  /// The same for symbols of which none may be left out.
  ir::Edges reach_all(const Symbols& symbols, std::string_view reader);

  /// Adds a node to `innermost`. With 0 outputs, it has the usual ones.
  Symbols add(ir::Op op, std::string name, ir::Edges inputs, std::size_t outputs);

  ir::Graph ir;
  std::uint64_t serial = add_scope();
  std::unordered_set<std::string> input_names;
  std::unordered_set<std::string> output_names;
  /// Outermost first.
  std::vector<OpenBody> open;
  /// For every body that has been opened, the name of its node.
  std::unordered_map<std::uint64_t, std::string> body_owners;
};

/// What to say after a name that is none of `names`: the nearest, or else all of them.
std::string alternatives(std::string_view name, const std::vector<std::string>& names);

/// Runs `add`, and if it throws, takes back the nodes that it added to `graph`.
template <class Add>
auto all_or_nothing(ir::Graph& graph, const Add& add) {
  const std::size_t count_before = graph.nodes.size();
  try {
    return add();
  } catch (...) {
    graph.truncate(count_before);
    throw;
  }
}

}  // namespace troupe
