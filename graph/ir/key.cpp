#include "graph/ir/key.hpp"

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
  if (def.identify != nullptr) return def.identify(op, *this);
  add(&def);
  for (const Attribute& attribute : def.attributes) {
    const AttributeValue value = op.get(attribute);
    add(value.index());
    std::visit([&](const auto& held) { add(held); }, value);
  }
}

}  // namespace troupe::ir
