#pragma once

#include <cstddef>
#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::actors {

/// A node that waits for another, though it needs nothing from it. Both are places in the graph.
struct Precedence {
  std::size_t first;
  std::size_t second;
};

/// Has each sequence that a body both reads and gives leave through an Identity, which can then
/// wait for the readers. The next iteration may want to edit it.
void add_sequence_exits(ir::Graph& body);

/// Where firing as soon as the inputs are there would cost more than it gains:
///
/// - A branch that makes a large value for a long chain waits until the chain is near. As many such
///   branches as `threads` can use still run at once.
/// - A node that edits a sequence, or is its exit, waits for those that read it, so that it need
///   not be copied.
///
/// They form no cycle, with each other or with the graph's edges and effects.
std::vector<Precedence> find_precedences(const ir::Graph& graph, int threads);

}  // namespace troupe::actors
