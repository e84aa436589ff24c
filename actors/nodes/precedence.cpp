#include "actors/nodes/precedence.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ranges>

#include "graph/ir/pen.hpp"
#include "messaging/tensor/buffer_pool.hpp"
#include "troupe/ops/sequence.hpp"
#include "troupe/ops/shaping.hpp"

namespace troupe::actors {
namespace {

using Places = std::vector<std::size_t>;
constexpr std::size_t no_node = std::numeric_limits<std::size_t>::max();

/// Which nodes wait for which, by their places in the graph.
struct Dependencies {
  explicit Dependencies(const ir::Graph& graph)
      : producers(graph.edges.size(), no_node),
        sources(graph.nodes.size()),
        readers(graph.nodes.size()) {
    std::size_t last_effect = no_node;
    for (const ir::Node& node : graph.nodes) {
      const std::size_t place = nodes.size();
      nodes.push_back(&node);
      for (const ir::Edge* const input : node.inputs) {
        if (input != nullptr) add(producers[input->id], place);
      }
      if (node.op.is_effectful()) add(std::exchange(last_effect, place), place);
      for (const ir::Edge* const output : node.outputs) producers[output->id] = place;
    }
  }

  void add(std::size_t source, std::size_t reader) {
    if (source == no_node || (!readers[source].empty() && readers[source].back() == reader)) return;
    readers[source].push_back(reader);
    sources[reader].push_back(source);
  }

  std::vector<const ir::Node*> nodes;
  /// By edge.
  Places producers;
  std::vector<Places> sources;
  std::vector<Places> readers;
};

bool makes_little(const ir::Node& node) {
  return std::ranges::all_of(node.outputs, [](const ir::Edge* output) {
    constexpr auto most = static_cast<std::int64_t>(BufferPool::smallest_pooled / sizeof(float));
    const std::optional<Shape>& shape = output->type.shape;
    return shape && shape->is_static() && shape->element_count() < most;
  });
}

/// Holds back the branches that feed a chain from the side.
///
/// A node's **trunk** is its deepest source, and a chain is a row of trunks. A **join** is a node
/// that also reads from a branch with another root. Each branch waits for the join that comes
/// `window` before its own.
class Pacer {
 public:
  Pacer(const Dependencies& graph, std::size_t window)
      : graph_(graph), window_(window), facts_(graph.nodes.size()) {
    const auto places = std::views::iota(std::size_t{0}, facts_.size());
    for (const std::size_t node : places) find_root(node);
    for (const std::size_t node : std::views::reverse(places)) find_first_reader(node);
    for (const std::size_t node : places) find_previous_join(node);
    for (const std::size_t node : std::views::reverse(places)) find_gate(node);
  }

  void add_to(std::vector<Precedence>& wishes) const {
    for (std::size_t node = 0; node < facts_.size(); ++node) {
      if (is_worth_holding(node)) wishes.push_back({facts_[node].gate, node});
    }
  }

 private:
  struct Facts {
    bool is_small = false;
    /// The earliest and the latest step at which it could run, if each node took one.
    std::size_t earliest = 0;
    std::size_t latest = 0;
    std::size_t trunk = no_node;
    /// The node on its chain that made a large value out of lasting ones.
    std::size_t root = no_node;
    std::size_t first_reader = no_node;
    bool is_join = false;
    /// The nearest before it on its chain.
    std::size_t previous_join = no_node;
    /// The join that needs it, and the one that it could wait for.
    std::size_t join = no_node;
    std::size_t gate = no_node;
  };

  /// Whether it costs next to nothing to keep its outputs longer for one reader's sake.
  bool is_lasting(std::size_t node) const {
    return facts_[node].is_small || graph_.readers[node].size() > window_;
  }

  void find_root(std::size_t node) {
    Facts& own = facts_[node];
    own.is_small = makes_little(*graph_.nodes[node]);
    bool is_root = !own.is_small;
    for (const std::size_t source : graph_.sources[node]) {
      is_root &= is_lasting(source);
      if (facts_[source].earliest < own.earliest) continue;
      own.earliest = facts_[source].earliest + 1;
      own.trunk = source;
      own.root = facts_[source].root;
    }
    if (is_root) own.root = node;
  }

  bool ends_a_branch(std::size_t node) const {
    const Facts& own = facts_[node];
    return own.root != no_node && own.first_reader != no_node &&
           facts_[facts_[own.first_reader].trunk].root != own.root;
  }

  void find_first_reader(std::size_t node) {
    Facts& own = facts_[node];
    own.latest = own.earliest;
    if (graph_.readers[node].empty()) return;
    own.first_reader = std::ranges::min(graph_.readers[node], {},
                                        [&](std::size_t reader) { return facts_[reader].latest; });
    own.latest = facts_[own.first_reader].latest - 1;
    facts_[own.first_reader].is_join |= ends_a_branch(node);
  }

  void find_previous_join(std::size_t node) {
    const std::size_t trunk = facts_[node].trunk;
    if (trunk == no_node) return;
    facts_[node].previous_join = facts_[trunk].is_join ? trunk : facts_[trunk].previous_join;
  }

  void find_gate(std::size_t node) {
    Facts& own = facts_[node];
    if (own.first_reader == no_node) return;
    own.join = own.first_reader;
    own.gate = ends_a_branch(node) ? own.join : no_node;
    for (std::size_t step = 0; step < window_ && own.gate != no_node; ++step) {
      own.gate = facts_[own.gate].previous_join;
    }
    if (own.gate == no_node) {
      own.join = facts_[own.first_reader].join;
      own.gate = facts_[own.first_reader].gate;
    }
    // A long branch has to start sooner.
    while (own.gate != no_node && facts_[own.gate].latest >= own.latest) {
      own.gate = facts_[own.gate].previous_join;
    }
  }

  /// Not if its inputs would then be kept in its outputs' place, unless they are held back too.
  bool is_worth_holding(std::size_t node) const {
    const Facts& own = facts_[node];
    if (own.gate == no_node || own.is_small || graph_.nodes[node]->op.is_effectful()) return false;
    return std::ranges::all_of(graph_.sources[node], [&](std::size_t source) {
      return is_lasting(source) || facts_[source].join == facts_[own.join].previous_join;
    });
  }

  const Dependencies& graph_;
  const std::size_t window_;
  std::vector<Facts> facts_;
};

bool is_sequence(const ir::Edge* edge) {
  return edge != nullptr && edge->type.kind == Value::Kind::sequence;
}

bool edits_sequences(const ir::Node& node) {
  if (node.op.is<ops::SequenceInsert>() || node.op.is<ops::SequenceErase>()) return true;
  return std::ranges::any_of(node.outputs, is_sequence) &&
         std::ranges::any_of(node.op.bodies(), [](const auto& body) {
           return std::ranges::any_of(body->nodes, edits_sequences);
         });
}

bool is_exit(const ir::Node& node, const ir::Graph& graph) {
  return node.op.is<ops::Identity>() && node.outputs.front()->uses == 1 &&
         std::ranges::count(graph.outputs, node.outputs.front(), &ir::Terminal::edge) > 0;
}

void put_readers_first(const ir::Graph& graph, std::vector<Precedence>& wishes) {
  struct Users {
    Places readers;
    std::size_t editor = no_node;
  };
  // By the first edge that carries the sequence.
  std::map<std::size_t, Users> users;
  std::map<std::size_t, std::size_t> originals;
  for (std::size_t count = 0; const ir::Node& node : graph.nodes) {
    const std::size_t place = count++;
    for (const ir::Edge* const input : node.inputs | std::views::filter(is_sequence)) {
      const std::size_t original = originals.emplace(input->id, input->id).first->second;
      if (edits_sequences(node) || is_exit(node, graph)) {
        users[original].editor = place;
        continue;
      }
      users[original].readers.push_back(place);
      // It may pass the sequence on as it is.
      for (const ir::Edge* const output : node.outputs | std::views::filter(is_sequence)) {
        originals.emplace(output->id, original);
      }
    }
  }
  for (const auto& [readers, editor] : std::views::values(users)) {
    if (editor == no_node) continue;
    for (const std::size_t reader : readers) wishes.push_back({reader, editor});
  }
}

/// Goes through the graph in an order that grants as many wishes as it can, and returns those.
std::vector<Precedence> without_cycles(const Dependencies& graph,
                                       const std::vector<Precedence>& wishes) {
  struct Progress {
    std::size_t needed = 0;
    std::size_t wished = 0;
    Places followers;
    bool has_run = false;
  };
  std::vector<Progress> nodes(graph.nodes.size());
  for (const auto [first, second] : wishes) {
    nodes[first].followers.push_back(second);
    ++nodes[second].wished;
  }
  Places ready;
  Places reluctant;
  const auto consider = [&](std::size_t node) {
    if (nodes[node].needed == 0) (nodes[node].wished == 0 ? ready : reluctant).push_back(node);
  };
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    nodes[node].needed = graph.sources[node].size();
    consider(node);
  }

  std::vector<Precedence> granted;
  while (!ready.empty() || !reluctant.empty()) {
    Places& choice = ready.empty() ? reluctant : ready;
    const std::size_t node = choice.back();
    choice.pop_back();
    if (std::exchange(nodes[node].has_run, true)) continue;
    for (const std::size_t reader : graph.readers[node]) {
      --nodes[reader].needed;
      consider(reader);
    }
    for (const std::size_t follower : nodes[node].followers) {
      if (nodes[follower].has_run) continue;
      granted.push_back({node, follower});
      --nodes[follower].wished;
      consider(follower);
    }
  }
  return granted;
}

}  // namespace

void add_sequence_exits(ir::Graph& body) {
  for (ir::Terminal& output : body.outputs) {
    if (!is_sequence(output.edge) || output.edge->uses == 1) continue;
    const ir::Pen pen{body, output.edge->name + " exit"};
    ir::Edge* const exit = pen.add(ir::Op(ops::Identity{}), {output.edge})[0];
    --std::exchange(output.edge, exit)->uses;
    ++exit->uses;
  }
}

std::vector<Precedence> find_precedences(const ir::Graph& graph, int threads) {
  const int window = std::max(4, 2 * threads);
  const auto reads_sequences = [](const ir::Node& node) {
    return std::ranges::any_of(node.inputs, is_sequence);
  };
  // With so few large values, none could run a whole window ahead.
  if (std::ranges::count_if(graph.nodes, std::not_fn(makes_little)) <= window &&
      std::ranges::none_of(graph.nodes, reads_sequences)) {
    return {};
  }
  const Dependencies dependencies(graph);
  std::vector<Precedence> wishes;
  Pacer(dependencies, window).add_to(wishes);
  put_readers_first(graph, wishes);
  return wishes.empty() ? wishes : without_cycles(dependencies, wishes);
}

}  // namespace troupe::actors
