#pragma once

#include <span>

#include "troupe/value.hpp"

namespace troupe::ir {

/// Gives the variables the new values that a step has found, all of them or, if it throws, none.
/// One that is `row_sparse` holds only the rows that change, and is written in place where that can
/// be.
void commit(std::span<Tensor> variables, std::span<const Value> values);

}  // namespace troupe::ir
