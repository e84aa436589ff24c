#pragma once

#include <deque>
#include <initializer_list>
#include <stdexcept>
#include <type_traits>
#include <typeindex>
#include <unordered_map>

#include "graph/ir/op_def.hpp"

namespace troupe::ir {

/// Fills in one operator's definition, a clause at a time.
class Declaration {
 public:
  using Choices = std::initializer_list<std::string_view>;

  explicit Declaration(OpDef& def) : def_(&def) {}

  Declaration& input(std::string_view name, const DTypeRule& dtype, std::string_view doc = {}) {
    return add_operand(def_->inputs, {name, dtype, Arity::required, doc});
  }
  Declaration& optional_input(std::string_view name, const DTypeRule& dtype,
                              std::string_view doc = {}) {
    return add_operand(def_->inputs, {name, dtype, Arity::optional, doc});
  }
  Declaration& variadic_input(std::string_view name, const DTypeRule& dtype,
                              std::string_view doc = {}) {
    return add_operand(def_->inputs, {name, dtype, Arity::variadic, doc});
  }
  Declaration& remaining_inputs(std::string_view name) {
    return add_operand(def_->inputs, {name, dtypes::all, Arity::rest});
  }
  /// Makes the inputs that are declared after this settings.
  Declaration& settings() { return set(def_->first_setting, def_->inputs.size()); }

  Declaration& output(std::string_view name, const DTypeRule& dtype = like(0)) {
    return add_operand(def_->outputs, {name, dtype, Arity::required});
  }
  Declaration& optional_output(std::string_view name, const DTypeRule& dtype) {
    return add_operand(def_->outputs, {name, dtype, Arity::optional});
  }
  Declaration& variadic_output(std::string_view name, const DTypeRule& dtype) {
    return add_operand(def_->outputs, {name, dtype, Arity::variadic});
  }
  Declaration& remaining_outputs(std::string_view name) {
    return add_operand(def_->outputs, {name, dtypes::all, Arity::rest});
  }

  Declaration& shapes(ShapeRule rule) { return set(def_->shapes, rule); }
  Declaration& ranks(ShapeRule rule) { return set(def_->ranks, rule); }
  Declaration& definition(Definition rule) { return set(def_->definition, std::move(rule)); }
  Declaration& types(ShapeRule rule) { return set(def_->types, rule); }
  Declaration& storage(StorageRule rule) { return set(def_->storage, rule); }
  Declaration& gradient(GradientRule rule) { return set(def_->gradient, std::move(rule)); }
  Declaration& flat() { return set(def_->is_flat, true); }
  Declaration& traits(const Traits& traits) { return set(def_->traits, traits); }

  /// For an enum, `choices` names each enumerator in order.
  template <class Struct, class T>
  Declaration& attribute(std::string_view name, T Struct::* member, std::string_view doc,
                         Choices choices = {}) {
    return attribute_at(name, &(std::any_cast<const Struct&>(def_->defaults).*member), doc,
                        choices);
  }

  /// For a member of a member. `field` points into `defaults()`.
  template <class T>
  Declaration& attribute_at(std::string_view name, const T* field, std::string_view doc,
                            Choices choices = {}) {
    return add_attribute(name, kind_of<T>(), field, doc, choices);
  }

  template <class Struct>
  const Struct& defaults() const {
    return std::any_cast<const Struct&>(def_->defaults);
  }

  /// Makes the attribute just declared one that a file must give.
  Declaration& required() { return set(def_->attributes.back().required, true); }
  /// Makes it the one that says how many variadic outputs there are.
  Declaration& counts_outputs() { return set(def_->attributes.back().counts_outputs, true); }

 private:
  using Arity = Operand::Arity;

  template <class T>
  static consteval Attribute::Kind kind_of() {
    using enum Attribute::Kind;
    if (std::is_same_v<T, std::int64_t>) return integer;
    if (std::is_same_v<T, std::optional<std::int64_t>>) return optional_integer;
    if (std::is_same_v<T, std::vector<std::int64_t>>) return integers;
    if (std::is_same_v<T, bool>) return flag;
    if (std::is_same_v<T, float>) return real;
    if (std::is_same_v<T, std::vector<float>>) return reals;
    if (std::is_same_v<T, std::string>) return text;
    if (std::is_same_v<T, std::vector<std::string>>) return texts;
    if (std::is_same_v<T, DType>) return dtype;
    if (std::is_same_v<T, Tensor>) return tensor;
    if (std::is_enum_v<T> && sizeof(T) == 1) return choice;
    throw std::logic_error("attributes cannot have this type");  // Fails to compile.
  }

  template <class T>
  Declaration& set(T& member, T value) {
    member = std::move(value);
    return *this;
  }
  Declaration& add_operand(std::vector<Operand>& operands, const Operand& operand);
  Declaration& add_attribute(std::string_view name, Attribute::Kind kind, const void* field,
                             std::string_view doc, Choices choices);

  OpDef* def_;
};

class OpRegistry {
 public:
  /// Every operator that Troupe defines.
  static const OpRegistry& builtin();

  template <class Struct>
  Declaration define(std::string_view name, std::string_view summary) {
    return add(name, summary, Struct{},
               [](const std::any& any) -> const void* { return std::any_cast<Struct>(&any); });
  }

  /// Throws if `type` is not an operator's struct.
  const OpDef& at(const std::type_info& type) const;
  /// Null if there is no public operator of that name.
  const OpDef* find(std::string_view name) const;
  /// The same among the internal ones too.
  const OpDef* find_any(std::string_view name) const;
  const std::deque<OpDef>& all() const { return defs_; }

 private:
  Declaration add(std::string_view name, std::string_view summary, std::any defaults,
                  const void* (*address)(const std::any&));

  std::deque<OpDef> defs_;
  std::unordered_map<std::type_index, const OpDef*> by_type_;
  std::unordered_map<std::string_view, const OpDef*> by_name_;
};

}  // namespace troupe::ir
