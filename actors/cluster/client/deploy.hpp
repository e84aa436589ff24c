#pragma once

#include "actors/cluster/client/cluster.hpp"
#include "actors/model/runtime_core.hpp"

namespace troupe::actors {

/// Compiles a model whose options name workers: it connects to them, times its nodes there if it is
/// to be split, and returns once they have loaded it. The caller holds a pass of the gate.
Model deploy(const std::shared_ptr<RuntimeCore>& runtime, Graph graph, CompileOptions options);

void check_cluster_options(const CompileOptions& options);
/// Adds those of the graph's weights. Throws if it cannot be encoded.
void add_digests(const ir::Graph& graph, Cluster::Digests& digests);

}  // namespace troupe::actors
