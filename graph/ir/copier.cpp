#include "graph/ir/copier.hpp"

#include "support/fail.hpp"

namespace troupe::ir {

Edge* Transcript::operator[](const Edge* old) {
  if (old == nullptr) return nullptr;
  Edge*& known = counterparts_[old];
  if (known != nullptr) return known;
  if (!old->constant) fail(ErrorCode::internal, "value {} was not copied", in_quotes(old->name));
  return known = target_.add_constant(old->constant, old->name);
}

Edges Transcript::operator[](const Edges& old) {
  Edges fresh;
  for (const Edge* const edge : old) fresh.push_back((*this)[edge]);
  return fresh;
}

void Transcript::copy(const Node& node) {
  const Node& twin =
      target_.add_node(node.op, node.name, (*this)[node.inputs], node.outputs.size());
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    twin.outputs[index]->name = node.outputs[index]->name;
    bind(node.outputs[index], twin.outputs[index]);
  }
}

void Transcript::copy(const std::vector<const Node*>& nodes) {
  for (const Node* const node : nodes) copy(*node);
}

}  // namespace troupe::ir
