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

  Declaration& input(std::string_view name, const DTypeRule& dtype, std::string_view doc = {});
  Declaration& optional_input(std::string_view name, const DTypeRule& dtype,
                              std::string_view doc = {});
  Declaration& variadic_input(std::string_view name, const DTypeRule& dtype,
                              std::string_view doc = {});
  Declaration& remaining_inputs(std::string_view name);
  /// Makes the inputs that are declared after this settings.
  Declaration& settings();
  Declaration& output(std::string_view name, const DTypeRule& dtype = like(0));
  Declaration& optional_output(std::string_view name, const DTypeRule& dtype);
  Declaration& variadic_output(std::string_view name, const DTypeRule& dtype);
  Declaration& remaining_outputs(std::string_view name);
  Declaration& shapes(ShapeRule rule);
  Declaration& ranks(ShapeRule rule);
  Declaration& definition(Definition rule);
  Declaration& types(ShapeRule rule);
  Declaration& storage(StorageRule rule);
  Declaration& gradient(GradientRule rule);
  Declaration& flat();
  Declaration& traits(const Traits& traits);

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
  Declaration& required();
  /// Makes it the one that says how many variadic outputs there are.
  Declaration& counts_outputs();

 private:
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

// One for each file in graph/ops.
void define_activations(OpRegistry& registry);
void define_assembling(OpRegistry& registry);
void define_control(OpRegistry& registry);
void define_einsum(OpRegistry& registry);
void define_elementwise(OpRegistry& registry);
void define_indexing(OpRegistry& registry);
void define_internal(OpRegistry& registry);
void define_normalization(OpRegistry& registry);
void define_products(OpRegistry& registry);
void define_quantization(OpRegistry& registry);
void define_random(OpRegistry& registry);
void define_recurrent(OpRegistry& registry);
void define_reductions(OpRegistry& registry);
void define_resize(OpRegistry& registry);
void define_selection(OpRegistry& registry);
void define_sequences(OpRegistry& registry);
void define_signal(OpRegistry& registry);
void define_sparse(OpRegistry& registry);
void define_text(OpRegistry& registry);
void define_training(OpRegistry& registry);
void define_views(OpRegistry& registry);
void define_vision(OpRegistry& registry);
void define_window_gradients(OpRegistry& registry);
void define_windows(OpRegistry& registry);

}  // namespace troupe::ir
