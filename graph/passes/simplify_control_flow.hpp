#pragma once

#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace troupe::ir {

/// Rewrites the current node, a Loop or an If, for what is now known of its inputs, and calls
/// `fold` once on each body that is left. It also:
///
/// - puts the chosen branch in the place of an If whose condition is constant;
/// - captures a carried value that the body never changes;
/// - drops outputs that nothing reads, and a loop's conditions if they are always true;
/// - hoists out of a loop the nodes that give the same in every iteration.
void simplify_control_flow(const Node& node, Rewriter& rewriter, Hoisting hoisting,
                           FunctionRef<void(Graph&)> fold);

}  // namespace troupe::ir
