#pragma once

#include "graph/ops/custom.hpp"

namespace troupe::ir {

/// A graph whose stateful nodes have what they keep between requests. Every plan that is made from
/// it shares that.
struct BoundGraph {
  Graph graph;
  std::vector<std::shared_ptr<ModelState>> states;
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
