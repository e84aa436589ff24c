#pragma once

#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {

/// A rule that makes a ByteTable of a QuantizeLinear and the nodes behind it, if they are a
/// function of one tensor of bytes, and there are at least so many.
void tabulate(Node& node, Rewriter& rewriter, const Evaluator& evaluate, int fewest_steps);

}  // namespace troupe::ir
