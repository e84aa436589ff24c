#pragma once

// The fields of items, and their types.

#include <span>

#include "troupe/stages.hpp"

namespace troupe::actors {

/// All the fields of the items at some point in a pipeline, if they are known.
using KnownFields = std::optional<std::vector<Port>>;

/// Null if there is none.
const Value* find_field(const Item& item, std::string_view name);
const Port* find_port(std::span<const Port> ports, std::string_view name);

std::vector<Port> ports_of(const Item& item);

/// Each throws unless every wanted field is there and of its type. One with a default may be
/// missing.
void require_fields(const Item& item, std::span<const Port> wanted);
void require_fields(const KnownFields& known, std::span<const Port> wanted);

/// Throws if two fields have the same name.
void require_distinct(const Item& item);
/// Throws if the name is taken.
void add_port(std::vector<Port>& ports, Port port);

}  // namespace troupe::actors
