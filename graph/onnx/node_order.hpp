#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

namespace troupe::onnx_import {

/// The nodes with each after those it reads from, and otherwise in the file's order. Throws, and
/// names the nodes, if there is a cycle.
std::vector<const onnx::NodeProto*> in_dependency_order(const onnx::GraphProto& graph);

/// Its name, or failing that the name of its first output.
const std::string& name_of(const onnx::NodeProto& node);

}  // namespace troupe::onnx_import
