#pragma once

#include <unordered_map>

#include "graph/custom/node.hpp"

namespace troupe::ir {

/// A graph whose stateful nodes have what they keep between requests. Every plan that is made from
/// it shares that.
struct BoundGraph {
  /// Gives null for a node that keeps no object.
  using ObjectFactory = std::function<std::shared_ptr<CustomOperator>()>;
  struct StatefulNode {
    std::shared_ptr<const CustomInstance> instance;
    ObjectFactory create;
  };

  Graph graph;
  std::vector<std::shared_ptr<ModelState>> states;
  std::vector<StatefulNode> nodes;
};

/// What the stateful nodes of a graph keep for one stream. It starts as the model's own did.
class CustomStates {
 public:
  explicit CustomStates(const BoundGraph& bound);

  /// What stands for one of the graph's own instances. The first call makes its object, and throws
  /// if that fails.
  CustomInstance& in_place_of(const CustomInstance& shared);

 private:
  struct Entry {
    CustomInstance instance;
    BoundGraph::ObjectFactory create;
  };

  std::unordered_map<const CustomInstance*, Entry> entries_;
};

/// It looks into bodies too.
bool has_stateful_node(const Graph& graph);

/// Nothing if no node of `graph` is stateful. `device` is the model's.
std::optional<BoundGraph> bind_custom_nodes(const Graph& graph, Device device);

/// Whether a node of a custom operator runs on the accelerator of a model that has one.
bool runs_on_accelerator(const Node& node);

/// Calls `create`, and throws if that does or gives nothing.
std::shared_ptr<CustomOperator> create_object(const CustomProperties& properties, Device device,
                                              const std::vector<Type>& inputs);

}  // namespace troupe::ir
