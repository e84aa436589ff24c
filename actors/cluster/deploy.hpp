#pragma once

#include "actors/runtime_core.hpp"

namespace troupe::actors {

/// Compiles a model whose options name workers: it connects to them, times its nodes there if it is
/// to be split, and returns once they have loaded it. The caller holds a pass of the gate.
Model deploy(const std::shared_ptr<RuntimeCore>& runtime, Graph graph, CompileOptions options);

}  // namespace troupe::actors
