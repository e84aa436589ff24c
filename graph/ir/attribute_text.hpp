#pragma once

// Attributes as text, the way MXNet writes them.

#include <string>
#include <string_view>

#include "graph/ir/op_def.hpp"

namespace troupe::ir {

std::string to_text(const AttributeValue& value);
std::string to_text(const Op& op, const Attribute& attribute);
/// Throws, saying what is accepted, unless `text` is a value of the attribute's kind.
AttributeValue from_text(const Attribute& attribute, std::string_view text);

/// Such as "a list of integers".
std::string kind_text(const Attribute& attribute);

/// Whether a name is like "__lr_mult__", which is a note on a node and no attribute of its
/// operator.
bool is_annotation(std::string_view name);

/// All of an operator's attributes, with the parameters of a custom one and any annotations.
Parameters attributes_of(const Op& op);
/// Such as "axis=1, keepdims=0". What is long is cut short.
std::string summary_of(const Parameters& attributes);

}  // namespace troupe::ir
