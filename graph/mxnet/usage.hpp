#pragma once

#include "graph/mxnet/symbol_file.hpp"

namespace troupe::mxnet {

/// What the readers of a node say of it, since the file gives no shapes.
struct Usage {
  /// Whether a head depends on it, other than through a label.
  bool is_needed = false;
  /// Whether it is read as a weight, a bias or a statistic.
  bool is_weight = false;
  /// Of its first output.
  std::optional<std::size_t> rank{};
  /// How many of its outputs are read, at least.
  std::size_t outputs = 1;
};

std::vector<Usage> find_usage(const SymbolGraph& graph);

/// The inputs that a node reads, which leaves out a label.
std::span<const SymbolGraph::Entry> inputs_read_by(const SymbolGraph::Item& node);

}  // namespace troupe::mxnet
