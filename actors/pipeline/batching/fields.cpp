#include "actors/pipeline/batching/fields.hpp"

#include <algorithm>

#include "graph/ir/ir.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

template <class Fields>
auto* find_named(const Fields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &std::ranges::range_value_t<Fields>::name);
  return found != fields.end() ? &*found : nullptr;
}

Type type_of(const NamedValue& field) { return Type::of(field.value); }
Type type_of(const Port& field) { return field.type; }

template <class Fields>
void require_among(const Fields& fields, std::span<const Port> wanted) {
  for (const Port& port : wanted) {
    if (const auto* const found = find_named(fields, port.name)) {
      const Type type = type_of(*found);
      // A field that is only kept has a name, but may be of any type.
      if (port.type != Type() && type != Type()) ir::check_argument(port, &type);
    } else if (!port.has_default) {
      const auto name_of = [](const auto& field) { return in_quotes(field.name); };
      fail(ErrorCode::invalid_argument, "there is no field {}; the item has {}",
           in_quotes(port.name), fields.size() > 0 ? comma_separated(fields, name_of) : "none");
    }
  }
}

[[noreturn]] void refuse_second(std::string_view name) {
  fail(ErrorCode::invalid_argument, "the item would have two fields named {}", in_quotes(name));
}

}  // namespace

const Value* find_field(const Item& item, std::string_view name) {
  const NamedValue* const found = find_named(item, name);
  return found != nullptr ? &found->value : nullptr;
}

const Port* find_port(std::span<const Port> ports, std::string_view name) {
  return find_named(ports, name);
}

std::vector<Port> ports_of(const Item& item) {
  std::vector<Port> ports;
  for (const NamedValue& field : item) ports.push_back({field.name, type_of(field)});
  return ports;
}

void require_fields(const Item& item, std::span<const Port> wanted) { require_among(item, wanted); }

void require_fields(const KnownFields& known, std::span<const Port> wanted) {
  if (known) require_among(*known, wanted);
}

void require_distinct(const Item& item) {
  if (item.size() < 2) return;
  std::vector<std::string_view> names;
  names.reserve(item.size());
  for (const NamedValue& field : item) names.emplace_back(field.name);
  std::ranges::sort(names);
  if (const auto twin = std::ranges::adjacent_find(names); twin != names.end())
    refuse_second(*twin);
}

void add_port(std::vector<Port>& ports, Port port) {
  if (find_port(ports, port.name) != nullptr) refuse_second(port.name);
  ports.push_back(std::move(port));
}

}  // namespace troupe::actors
