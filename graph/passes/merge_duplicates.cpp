#include <algorithm>
#include <unordered_map>

#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "messaging/fail.hpp"

namespace troupe::ir {
namespace {

/// Builds a string that is equal for two things exactly when they are interchangeable.
class Key {
 public:
  void add(std::monostate /*unset*/) { add(std::string()); }
  void add(std::int64_t number) { add_bytes(std::as_bytes(std::span(&number, 1))); }
  void add(float number) { add_bytes(std::as_bytes(std::span(&number, 1))); }
  void add(const std::string& text) { add_bytes(std::as_bytes(std::span(text))); }

  template <class T>
  void add(const std::vector<T>& list) {
    add_bytes(std::as_bytes(std::span(list)));
  }

  void add(const Tensor& tensor) {
    add(to_string(Type::of(tensor)));
    if (!tensor) return;
    const Tensor elements = tensor.contiguous();
    if (tensor.dtype() != DType::string) return add_bytes(elements.bytes());
    for (const std::string& text : elements.values<std::string>()) add(text);
  }

  std::string take() { return std::move(text_); }

 private:
  void add_bytes(std::span<const std::byte> bytes) {
    text_ += fmt::format("{}:", bytes.size());
    text_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  std::string text_;
};

std::string key_of(const Node& node) {
  Key key;
  key.add(std::string(node.op.def().name));
  key.add(std::ssize(node.outputs));
  for (const Attribute& attribute : node.op.def().attributes) {
    std::visit([&](const auto& value) { key.add(value); }, node.op.get(attribute));
  }
  for (const Edge* const input : node.inputs) {
    key.add(input != nullptr ? static_cast<std::int64_t>(input->id) : -1);
  }
  return key.take();
}

bool is_small_constant(const Edge* edge) {
  return edge != nullptr && edge->constant &&
         edge->constant->shape().element_count() <= Constant::most_eager_elements;
}

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, Edge*> constants;
  std::unordered_map<std::string, const Node*> nodes;
  Rewriter::sweep(graph, [&](Node& node, Rewriter& rewriter) {
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      if (!is_small_constant(node.inputs[index])) continue;
      Key key;
      key.add(node.inputs[index]->constant->resident());
      rewriter.set_input(index,
                         constants.try_emplace(key.take(), node.inputs[index]).first->second);
    }
    // Internal operators do not declare their attributes, so they cannot be compared.
    if (node.op.is_effectful() || node.op.traits().internal) return;
    const auto [first, is_new] = nodes.try_emplace(key_of(node), &node);
    for (std::size_t index = 0; !is_new && index < node.outputs.size(); ++index) {
      rewriter.forward(node.outputs[index], first->second->outputs[index]);
    }
  });
}

}  // namespace troupe::ir
