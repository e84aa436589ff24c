#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::actors {

/// A compiled graph as its callers see it.
class Signature {
 public:
  Signature(const ir::Graph& graph, Device device);

  /// Checks a request's inputs, and puts them in the graph's order.
  std::vector<Value> arrange(Inputs given) const;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<NodeInfo> actors;

 private:
  void check_device(const Port& port, const Value& value) const;

  Device device_;
  std::unordered_map<std::string, std::size_t> input_numbers_;
  std::vector<Tensor> input_defaults_;
};

}  // namespace troupe::actors
