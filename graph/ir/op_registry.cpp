#include "graph/ir/op_registry.hpp"

#include "support/fail.hpp"

namespace troupe::ir {

using enum Operand::Arity;

Declaration& Declaration::input(std::string_view name, const DTypeRule& dtype,
                                std::string_view doc) {
  def_->inputs.push_back({name, dtype, Operand::Arity::required, doc});
  return *this;
}

Declaration& Declaration::optional_input(std::string_view name, const DTypeRule& dtype,
                                         std::string_view doc) {
  def_->inputs.push_back({name, dtype, optional, doc});
  return *this;
}

Declaration& Declaration::variadic_input(std::string_view name, const DTypeRule& dtype,
                                         std::string_view doc) {
  def_->inputs.push_back({name, dtype, variadic, doc});
  return *this;
}

Declaration& Declaration::remaining_inputs(std::string_view name) {
  def_->inputs.push_back({name, dtypes::all, rest});
  return *this;
}

Declaration& Declaration::settings() {
  def_->first_setting = def_->inputs.size();
  return *this;
}

Declaration& Declaration::output(std::string_view name, const DTypeRule& dtype) {
  def_->outputs.push_back({name, dtype, Operand::Arity::required});
  return *this;
}

Declaration& Declaration::optional_output(std::string_view name, const DTypeRule& dtype) {
  def_->outputs.push_back({name, dtype, optional});
  return *this;
}

Declaration& Declaration::variadic_output(std::string_view name, const DTypeRule& dtype) {
  def_->outputs.push_back({name, dtype, variadic});
  return *this;
}

Declaration& Declaration::remaining_outputs(std::string_view name) {
  def_->outputs.push_back({name, dtypes::all, rest});
  return *this;
}

Declaration& Declaration::types(ShapeRule rule) {
  def_->types = rule;
  return *this;
}

Declaration& Declaration::shapes(ShapeRule rule) {
  def_->shapes = rule;
  return *this;
}

Declaration& Declaration::storage(StorageRule rule) {
  def_->storage = rule;
  return *this;
}

Declaration& Declaration::ranks(ShapeRule rule) {
  def_->ranks = rule;
  return *this;
}

Declaration& Declaration::definition(Definition rule) {
  def_->definition = std::move(rule);
  return *this;
}

Declaration& Declaration::gradient(GradientRule rule) {
  def_->gradient = std::move(rule);
  return *this;
}

Declaration& Declaration::flat() {
  def_->is_flat = true;
  return *this;
}

Declaration& Declaration::traits(const Traits& traits) {
  def_->traits = traits;
  return *this;
}

Declaration& Declaration::required() {
  def_->attributes.back().required = true;
  return *this;
}

Declaration& Declaration::counts_outputs() {
  def_->attributes.back().counts_outputs = true;
  return *this;
}

Declaration& Declaration::add_attribute(std::string_view name, Attribute::Kind kind,
                                        const void* field, std::string_view doc, Choices choices) {
  const auto* const start = static_cast<const std::byte*>(def_->address(def_->defaults));
  def_->attributes.push_back(
      {name, doc, kind, static_cast<const std::byte*>(field) - start, choices});
  return *this;
}

const OpRegistry& OpRegistry::builtin() {
  // Never destroyed, because a runtime that is a static object may outlive it.
  static const OpRegistry& registry = *[] {
    auto* const fresh = new OpRegistry;
    for (const auto define :
         {define_activations, define_assembling, define_control,       define_elementwise,
          define_indexing,    define_internal,   define_normalization, define_products,
          define_recurrent,   define_reductions, define_resize,        define_sequences,
          define_sparse,      define_training,   define_views,         define_window_gradients,
          define_windows,     define_einsum,     define_quantization,  define_random,
          define_selection,   define_signal,     define_text,          define_vision}) {
      define(*fresh);
    }
    return fresh;
  }();
  return registry;
}

Declaration OpRegistry::add(std::string_view name, std::string_view summary, std::any defaults,
                            const void* (*address)(const std::any&)) {
  OpDef& def = defs_.emplace_back(OpDef{name, summary, std::move(defaults), address});
  by_type_.emplace(def.defaults.type(), &def);
  by_name_.emplace(name, &def);
  return Declaration(def);
}

const OpDef& OpRegistry::at(const std::type_info& type) const {
  const auto found = by_type_.find(type);
  require(found != by_type_.end(), "expected an operator from troupe::ops, but got the C++ type {}",
          type.name());
  return *found->second;
}

const OpDef* OpRegistry::find(std::string_view name) const {
  const OpDef* const def = find_any(name);
  return def == nullptr || def->traits.internal ? nullptr : def;
}

const OpDef* OpRegistry::find_any(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

}  // namespace troupe::ir
