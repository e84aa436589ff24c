#pragma once

#include <filesystem>

#include "graph/ir/ir.hpp"

namespace troupe::onnx_export {

/// Throws `unsupported`, naming the node, for what ONNX cannot say.
void save_model(const ir::Graph& graph, const std::filesystem::path& path);

}  // namespace troupe::onnx_export
