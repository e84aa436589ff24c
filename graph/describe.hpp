#pragma once

// Graphs in words, for errors and listings.

#include <span>
#include <string>
#include <vector>

#include "graph/inference.hpp"
#include "graph/ir.hpp"
#include "troupe/error.hpp"

namespace troupe::ir {

/// What an error needs to say about a node. It outlives the graph.
class NodeLabel {
 public:
  NodeLabel(const Graph& graph, const Node& node);

  /// `cause` with the node in front, and a line for each input: its type, and where it came from.
  Error explain(const Error& cause, std::span<const Fact> inputs) const;

 private:
  const OpDef* def_;
  std::string title_;
  std::vector<std::string> origins_;
};

std::vector<NodeInfo> describe_nodes(const Graph& graph);
std::vector<Port> input_ports(const Graph& graph);
std::vector<Port> output_ports(const Graph& graph);

/// Throws one error that lists every operator in `graph` that Troupe cannot run, if there is any.
void refuse_unsupported(const Graph& graph);

}  // namespace troupe::ir
