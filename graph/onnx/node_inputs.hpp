#pragma once

#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::onnx_import {

/// The inputs of a node in a file, by position. One that is named "", one that is past the end of
/// the list and a function's argument that the call left out are all absent, and look the same
/// here. It notes which have been asked for, so that none that is present is ignored.
class NodeInputs {
 public:
  NodeInputs() = default;
  /// Null stands for one that is absent.
  explicit NodeInputs(ir::Edges edges);

  /// Throws if it is absent.
  ir::Edge* required(std::size_t index);
  /// Null if it is absent.
  ir::Edge* optional(std::size_t index);
  /// Those from `first` on, which is a list that cannot have gaps. Throws if it has one.
  ir::Edges variadic(std::size_t first);
  /// Each in its place, up to the last that is present, for handing on to a node or a function.
  const ir::Edges& all();

  void set(std::size_t index, ir::Edge* edge);

  /// Throws `unsupported` if one is present that nothing has asked for.
  void refuse_unread() const;

 private:
  /// The last is never null.
  ir::Edges edges_;
  std::vector<bool> is_read_;
};

}  // namespace troupe::onnx_import
