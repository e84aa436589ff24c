#pragma once

// What every file that declares a family of operators needs.

#include "graph/gradients/backward.hpp"
#include "graph/ir/dims.hpp"
#include "graph/ir/expansion.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "graph/ir/op_registry.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"
