#pragma once

// ONNX's messages for tensors and types, as ours.

#include "graph/ir/constant.hpp"
#include "graph/onnx/model_file.hpp"
#include "troupe/graph.hpp"

namespace troupe::onnx_import {

/// A constant that reads its elements from the file when they are needed.
ir::ConstantPtr constant_from(const onnx::TensorProto& proto, ModelFile& model);
/// The same, made dense.
ir::ConstantPtr constant_from(const onnx::SparseTensorProto& proto, ModelFile& model);

Type type_from(const onnx::TypeProto& proto);
Port port_from(const onnx::ValueInfoProto& proto);

/// Reads a file that holds one tensor, sequence or optional.
Value read_value(const std::filesystem::path& path, const Type& expected);

}  // namespace troupe::onnx_import
