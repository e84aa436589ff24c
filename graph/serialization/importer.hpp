#pragma once

#include <filesystem>

#include "graph/ir/ir.hpp"
#include "graph/serialization/stored_weights.hpp"

namespace troupe::ir {

/// What a plugin for a file format provides. Plugins are built with the library, and lie beside it.
struct Importer {
  Graph (*load_model)(const std::filesystem::path& path, bool maps_weights, StoredWeights& weights);
  void (*save_model)(const Graph& graph, const std::filesystem::path& path);
  Value (*read_value)(const std::filesystem::path& path, const Type& expected);
};

}  // namespace troupe::ir
