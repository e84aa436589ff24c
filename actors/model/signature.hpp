#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/decoders/caches.hpp"

namespace troupe::actors {

/// A compiled graph as its callers see it.
class Signature {
 public:
  Signature(const ir::Graph& graph, Device device);

  /// Checks a request's inputs, and puts them in the graph's order.
  std::vector<Value> arrange(Inputs given) const;

  /// A stream's cache may have 16 bits for an input of float32. This widens it unless the graph
  /// holds it so, as it may not after a swap or under a monitor.
  void widen_foreign_caches(std::vector<Value>& values) const;
  /// The dtype in which a stream can keep this output as a cache for this input, if it can.
  std::optional<DType> cache_between(std::size_t output, std::size_t input) const;
  /// The cache that an output is, if it can be kept as one.
  const std::optional<ir::Cache>& cache_of(std::size_t output) const { return caches_[output]; }

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<NodeInfo> actors;

 private:
  void check_device(const Port& port, const Value& value) const;

  Device device_;
  std::unordered_map<std::string, std::size_t> input_numbers_;
  std::vector<Tensor> input_defaults_;
  /// By output.
  std::vector<std::optional<ir::Cache>> caches_;
  /// By input: the dtype of 16 bits that it may have, or undefined.
  std::vector<DType> narrow_dtypes_;
};

}  // namespace troupe::actors
