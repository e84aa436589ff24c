#include "troupe/value.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "messaging/fail.hpp"
#include "messaging/value_access.hpp"

namespace troupe {

struct Value::Box {
  std::variant<std::vector<Tensor>, std::any> contents;
};

Value Value::sequence_of(std::vector<Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    require(tensor.dtype() == tensors.front().dtype(), "a sequence cannot hold both {} and {}",
            tensors.front().dtype(), tensor.dtype());
  }
  auto box = std::make_shared<Box>();
  box->contents.emplace<std::vector<Tensor>>(std::move(tensors));
  Value value;
  value.box_ = std::move(box);
  return value;
}

Value Value::object_of(std::any object) {
  auto box = std::make_shared<Box>();
  box->contents.emplace<std::any>(std::move(object));
  Value value;
  value.box_ = std::move(box);
  return value;
}

Value::Kind Value::kind() const noexcept {
  if (!box_) return tensor_ ? Kind::tensor : Kind::none;
  return std::holds_alternative<std::any>(box_->contents) ? Kind::object : Kind::sequence;
}

const std::vector<Tensor>& Value::sequence() const {
  if (kind() != Kind::sequence) refuse_as(Kind::sequence);
  return std::get<std::vector<Tensor>>(box_->contents);
}

std::vector<Tensor>& ValueAccess::edit_sequence(Value& value) {
  if (value.box_.use_count() != 1) value = Value::sequence_of(value.sequence());
  // Reading the count orders nothing. Changing it does, so earlier holders are then done reading.
  const std::shared_ptr<Value::Box> box = value.box_;
  return std::get<std::vector<Tensor>>(box->contents);
}

const std::any& Value::object() const {
  if (kind() != Kind::object) refuse_as(Kind::object);
  return std::get<std::any>(box_->contents);
}

void Value::refuse_as(Kind wanted) const {
  constexpr std::array names{"nothing", "a tensor", "a sequence", "an object"};
  fail(ErrorCode::invalid_argument, "expected {}, but the value holds {}",
       names.at(static_cast<std::size_t>(wanted)), names.at(static_cast<std::size_t>(kind())));
}

Type Type::of(const Value& value) {
  if (value.is_tensor()) return {value.tensor().dtype(), value.tensor().shape()};
  Type type{.kind = value.kind()};
  if (type.kind == Value::Kind::sequence && !value.sequence().empty()) {
    type.dtype = value.sequence().front().dtype();
  }
  return type;
}

std::string to_string(const Type& type) {
  if (type.kind == Value::Kind::none) return "nothing";
  const std::string_view prefix = type.optional ? "optional " : "";
  if (type.kind == Value::Kind::object) return fmt::format("{}object", prefix);
  return fmt::format("{}{}{}{}", prefix, type.kind == Value::Kind::sequence ? "sequence of " : "",
                     type.dtype, type.shape ? to_string(*type.shape) : "[...]");
}

const Value& NamedValues::value(std::size_t index) const {
  require(index < items_.size(), "there is no value {}; there are {}", index, items_.size());
  return items_[index].value;
}

const Value& NamedValues::value(std::string_view name) const {
  const auto found = std::ranges::find(items_, name, &NamedValue::name);
  if (found == items_.end()) {
    fail(ErrorCode::invalid_argument, "there is no value named {}; the names are {}",
         in_quotes(name),
         comma_separated(items_, [](const NamedValue& item) { return in_quotes(item.name); }));
  }
  return found->value;
}

bool NamedValues::contains(std::string_view name) const noexcept {
  return std::ranges::find(items_, name, &NamedValue::name) != items_.end();
}

}  // namespace troupe
