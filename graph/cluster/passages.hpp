#pragma once

#include "graph/cluster/subgraph.hpp"

namespace troupe::ir {

/// Decides how each value would cross a cut, and finds the cuts that a cache would have to cross.
/// With `narrows`, activations cross in 16 bits. The subgraph's carries must be known.
void choose_passages(Subgraph& subgraph, bool narrows);

}  // namespace troupe::ir
