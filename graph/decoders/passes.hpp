#pragma once

// The passes for language models that serve every device. They run after those of "graph/passes".

#include "graph/ir/ir.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {

/// Moves a Slice or a Gather of rows ahead of the product and the normalisation that make them.
void select_rows_early(Graph& graph);

/// Gives the float32 matrices of products, and large tables, this format. It covers bodies too.
void shrink_weights(Graph& graph, WeightFormat format);

}  // namespace troupe::ir
