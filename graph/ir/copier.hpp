#pragma once

#include <unordered_map>
#include <vector>

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// Copies chosen nodes of one graph into another, which is being written.
class Transcript {
 public:
  explicit Transcript(Graph& target) : target_(target) {}

  void bind(const Edge* old, Edge* fresh) { counterparts_[old] = fresh; }
  /// What an edge has become. A constant is copied when it is first needed, and null stays null.
  Edge* operator[](const Edge* old);
  Edges operator[](const Edges& old);

  void copy(const Node& node);
  void copy(const std::vector<const Node*>& nodes);

 private:
  Graph& target_;
  std::unordered_map<const Edge*, Edge*> counterparts_;
};

}  // namespace troupe::ir
