#include "graph/onnx/node_inputs.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::onnx_import {

NodeInputs::NodeInputs(ir::Edges edges) : edges_(std::move(edges)) {
  while (!edges_.empty() && edges_.back() == nullptr) edges_.pop_back();
  is_read_.resize(edges_.size());
}

ir::Edge* NodeInputs::required(std::size_t index) {
  ir::Edge* const edge = optional(index);
  if (edge == nullptr) fail(ErrorCode::invalid_argument, "input {} is missing", index);
  return edge;
}

ir::Edge* NodeInputs::optional(std::size_t index) {
  if (index >= edges_.size()) return nullptr;
  is_read_[index] = true;
  return edges_[index];
}

ir::Edges NodeInputs::variadic(std::size_t first) {
  ir::Edges list;
  for (std::size_t index = first; index < edges_.size(); ++index) list.push_back(required(index));
  return list;
}

const ir::Edges& NodeInputs::all() {
  is_read_.assign(edges_.size(), true);
  return edges_;
}

void NodeInputs::set(std::size_t index, ir::Edge* edge) {
  edges_.resize(std::max(edges_.size(), index + 1));
  is_read_.resize(edges_.size());
  edges_[index] = edge;
}

void NodeInputs::refuse_unread() const {
  for (std::size_t index = 0; index < edges_.size(); ++index) {
    if (edges_[index] != nullptr && !is_read_[index])
      fail(ErrorCode::unsupported, "its input {} is not supported", index);
  }
}

}  // namespace troupe::onnx_import
