#include "graph/ir/op_registry.hpp"

#include "support/fail.hpp"

namespace troupe::ir {

Declaration& Declaration::add_operand(std::vector<Operand>& operands, const Operand& operand) {
  operands.push_back(operand);
  return *this;
}

Declaration& Declaration::add_attribute(std::string_view name, Attribute::Kind kind,
                                        const void* field, std::string_view doc, Choices choices) {
  const auto* const start = static_cast<const std::byte*>(def_->address(def_->defaults));
  def_->attributes.push_back(
      {name, doc, kind, static_cast<const std::byte*>(field) - start, choices});
  return *this;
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
