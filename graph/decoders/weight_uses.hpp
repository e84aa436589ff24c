#pragma once

#include <optional>
#include <set>

#include "graph/ir/derived_constants.hpp"
#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// A constant matrix that a product multiplies by, or that a Gather picks rows from.
struct WeightUse {
  /// Nothing for any other node, and for one that must run as it was written.
  static std::optional<WeightUse> of(const Node& node);

  bool is_table() const { return input == 0; }

  std::size_t input;
  /// As [depth, columns]. The rows of a table are the columns.
  StoredMatrix matrix;
  /// Whether the input is the transpose of that.
  bool is_turned;
};

/// Those that a product multiplies by, in the graph or in a body of it.
std::set<StoredMatrix> multiplied_matrices(const Graph& graph);

}  // namespace troupe::ir
