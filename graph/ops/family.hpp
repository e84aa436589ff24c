#pragma once

// What every file that declares a family of operators needs.

#include "graph/dims.hpp"
#include "graph/inference.hpp"
#include "graph/op_registry.hpp"
#include "messaging/fail.hpp"
