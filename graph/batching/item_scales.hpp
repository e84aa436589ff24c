#pragma once

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// A graph in which each dynamic quantiser finds a scale for each item of a batch, or nothing if
/// `graph` has none. The batch has as many items as `input` is long on `axis`.
///
/// A quantiser, and the nodes up to where its scale is applied again, become the body of a loop
/// over the items, which are taken to lie along the first axis. For one item it computes what
/// `graph` does. Whether it keeps more apart is for an `ItemTracer` to say.
std::optional<Graph> with_item_scales(const Graph& graph, std::size_t input, std::size_t axis);

}  // namespace troupe::ir
