#pragma once

#include "graph/builder/operator.hpp"

namespace troupe::actors {

struct PreparedCall {
  ir::Op op;
  Arrays inputs;
};

/// What an `Operator` has been told, with an array for each input.
PreparedCall prepare_call(const Operator& builder);

}  // namespace troupe::actors
