#include "graph/ir/key.hpp"

#include "graph/custom/node.hpp"
#include "graph/ops/mxnet/operators.hpp"

namespace troupe::ir {

void Key::add_bytes(std::span<const std::byte> bytes) {
  add(bytes.size());
  text_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void Key::add(const Type& type) {
  const std::size_t rank = type.shape ? type.shape->rank() : Shape::max_rank + 1;
  add(static_cast<std::uint32_t>(rank << 16U | static_cast<unsigned>(type.kind) << 8U |
                                 static_cast<unsigned>(type.dtype)));
  if (!type.shape) return;
  for (const std::int64_t dim : *type.shape) add(dim);
}

void Key::add(const Tensor& tensor) {
  add(Type::of(tensor));
  if (!tensor) return;
  const Tensor elements = tensor.contiguous();
  if (tensor.dtype() != DType::string) return add_bytes(elements.bytes());
  for (const std::string& text : elements.values<std::string>()) add(text);
}

void Key::add(const Op& op) {
  const OpDef& def = op.def();
  add(op.engine());
  if (def.definition && op.is<mxnet::Operation>()) {
    add(op.as<mxnet::Operation>().translation);
    for (const auto& [name, value] : op.as<mxnet::Operation>().attributes.all()) add(value);
    return;
  }
  const bool is_custom = def.traits.opaque && op.is<ops::CustomNode>();
  add(is_custom ? nullptr : &def);
  for (const Attribute& attribute : def.attributes) {
    const AttributeValue value = op.get(attribute);
    add(value.index());
    std::visit([&](const auto& held) { add(held); }, value);
  }
  if (!is_custom) return;

  const auto& node = op.as<ops::CustomNode>();
  add(node.definition->registration);
  add(node.definition->parameters.size());
  for (const auto& [name, value] : node.definition->parameters) {
    add(name);
    add(value);
  }
  add(node.form);
  add(node.has_fresh_objects);
  for (const ops::CustomNode::Written& written : node.written) {
    add(written.request);
    add(written.starts_as);
  }
  for (const Type& type : node.argument_types) add(type);
}

}  // namespace troupe::ir
