#pragma once

#include <optional>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// An input of a graph that comes out again with positions added or overwritten.
struct Cache {
  std::size_t input;
  /// In which the node that writes to it has it.
  DType dtype;
};

/// The cache that one of the graph's outputs is, if it is one. It looks through control flow.
std::optional<Cache> cache_behind(const Graph& graph, std::size_t output);

/// Whether an output of a model is a cache that `narrow_caches` has left in 16 bits.
inline bool is_narrow_cache(const Terminal& output) {
  return output.port.type.dtype == DType::float32 &&
         dtypes::halves.contains(output.edge->type.dtype);
}

/// If `edge` is 16-bit floats that a Cast has widened, those. Otherwise null.
Edge* narrow_form(const Edge* edge);

/// If the node that makes `edge` does so by writing to a cache, the position of that input.
std::optional<std::size_t> past_of(const Edge& edge);

}  // namespace troupe::ir
