#include "graph/ir/op_def.hpp"

#include <algorithm>

#include "graph/ir/ir.hpp"
#include "graph/ir/op_registry.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

using Reals = std::vector<float>;
using Texts = std::vector<std::string>;

template <class T>
const T& expect(const Attribute& attribute, const AttributeValue& value, std::string_view kind) {
  if (!std::holds_alternative<T>(value)) {
    fail(ErrorCode::invalid_argument, "attribute {} must be {}", attribute.name, kind);
  }
  return std::get<T>(value);
}

template <class T>
const T& read(const std::byte* member) {
  return *reinterpret_cast<const T*>(member);
}

template <class T>
void write(std::byte* member, const T& value) {
  *reinterpret_cast<T*>(member) = value;
}

std::uint8_t choice_number(const Attribute& attribute, const std::string& text) {
  const auto found = std::ranges::find(attribute.choices, text);
  if (found == attribute.choices.end()) {
    fail(ErrorCode::invalid_argument, "attribute {} is {}; expected one of {}", attribute.name,
         in_quotes(text), comma_separated(attribute.choices, in_quotes));
  }
  return static_cast<std::uint8_t>(found - attribute.choices.begin());
}

DType dtype_numbered(const Attribute& attribute, std::int64_t number) {
  require(number >= (attribute.required ? 1 : 0) && number < dtype_count,
          "attribute {} is {}, which is not a dtype", attribute.name, number);
  return static_cast<DType>(number);
}

}  // namespace

const Operand& OpDef::input(std::size_t index) const {
  return inputs[std::min(index, inputs.size() - 1)];
}

const Operand& OpDef::output(std::size_t index) const {
  return outputs[std::min(index, outputs.size() - 1)];
}

Op::Op(std::any attributes, Bodies bodies)
    : def_(std::shared_ptr<void>(), &OpRegistry::builtin().at(attributes.type())),
      attributes_(std::move(attributes)),
      bodies_(std::move(bodies)),
      effectful_(def_->traits.effectful),
      depth_(bodies_.empty() ? 0 : 1) {
  for (const auto& body : bodies_) {
    for (const Node& node : body->nodes) {
      effectful_ |= node.op.effectful_;
      depth_ = std::max(depth_, node.op.depth_ + 1);
    }
  }
}

Op::Op(std::shared_ptr<const OpDef> def, std::any attributes)
    : def_(std::move(def)),
      attributes_(std::move(attributes)),
      effectful_(def_->traits.effectful),
      depth_(0) {}

Op Op::with_bodies(Bodies bodies) const {
  return bodies.empty() ? *this : Op(attributes_, std::move(bodies)).with_options_of(*this);
}

Op Op::map_bodies(FunctionRef<Graph(const Graph&)> rebuild) const {
  Bodies bodies;
  for (const auto& body : bodies_) bodies.push_back(std::make_shared<Graph>(rebuild(*body)));
  return with_bodies(std::move(bodies));
}

std::size_t Op::usual_output_count() const {
  for (const Attribute& attribute : def_->attributes) {
    if (!attribute.counts_outputs) continue;
    const AttributeValue count = get(attribute);
    if (const auto* const given = std::get_if<std::int64_t>(&count)) {
      return std::max<std::int64_t>(*given, 1);
    }
  }
  return std::ranges::count_if(def_->outputs, [](const Operand& output) {
    return output.arity != Operand::Arity::optional;
  });
}

void Op::set_options(Engine engine, Parameters annotations) {
  engine_ = engine;
  annotations_ =
      annotations.empty() ? nullptr : std::make_shared<Parameters>(std::move(annotations));
}

Op Op::with_options_of(const Op& other) && {
  engine_ = other.engine_;
  pin_ = other.pin_;
  annotations_ = other.annotations_;
  return std::move(*this);
}

const std::byte* Op::member(const Attribute& attribute) const {
  return static_cast<const std::byte*>(def_->address(attributes_)) + attribute.offset;
}

AttributeValue Op::get(const Attribute& attribute) const {
  const std::byte* const field = member(attribute);
  switch (attribute.kind) {
    using enum Attribute::Kind;
    case integer: return read<std::int64_t>(field);
    case integers: return read<Integers>(field);
    case flag: return std::int64_t{read<bool>(field)};
    case real: return read<float>(field);
    case reals: return read<Reals>(field);
    case text: return read<std::string>(field);
    case texts:
      return Tensor::of<std::string>({std::ssize(read<Texts>(field))}, read<Texts>(field));
    case dtype: return static_cast<std::int64_t>(read<DType>(field));
    case choice: return std::string(attribute.choices.at(read<std::uint8_t>(field)));
    case tensor: return read<Tensor>(field);
    case optional_integer:
      if (const auto& value = read<std::optional<std::int64_t>>(field)) return *value;
  }
  return {};
}

void Op::set(const Attribute& attribute, const AttributeValue& value) {
  auto* const field = const_cast<std::byte*>(member(attribute));
  const auto number = [&] { return expect<std::int64_t>(attribute, value, "an integer"); };
  switch (attribute.kind) {
    using enum Attribute::Kind;
    case integer: write(field, number()); break;
    case optional_integer:
      write(field, value.index() == 0 ? std::nullopt : std::optional(number()));
      break;
    case integers: write(field, expect<Integers>(attribute, value, "a list of integers")); break;
    case flag: write(field, number() != 0); break;
    case real: write(field, expect<float>(attribute, value, "a float")); break;
    case reals: write(field, expect<Reals>(attribute, value, "a list of floats")); break;
    case text: write(field, expect<std::string>(attribute, value, "a string")); break;
    case texts: {
      const auto list = expect<Tensor>(attribute, value, "a list of strings").values<std::string>();
      write(field, Texts(list.begin(), list.end()));
      break;
    }
    case dtype: write(field, dtype_numbered(attribute, number())); break;
    case tensor: write(field, expect<Tensor>(attribute, value, "a tensor")); break;
    case choice:
      write(field, choice_number(attribute, expect<std::string>(attribute, value, "a string")));
  }
}

}  // namespace troupe::ir
