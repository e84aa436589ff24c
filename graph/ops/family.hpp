#pragma once

// What every file that declares a family of operators needs.

#include "graph/dims.hpp"
#include "graph/expansion.hpp"
#include "graph/gradients/backward.hpp"
#include "graph/op_registry.hpp"
#include "graph/ops/backward.hpp"
#include "messaging/fail.hpp"
#include "troupe/ops.hpp"
