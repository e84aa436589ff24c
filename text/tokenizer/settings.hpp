#pragma once

// Reading the parts of a tokenizer.json.

#include <string>
#include <vector>

#include "text/files.hpp"
#include "text/pattern.hpp"

namespace troupe::text {

/// A part as a flat list: none for null, and for a Sequence those that it lists under `key`.
std::vector<const Json*> steps_of(const Json& part, std::string_view key);

std::string type_of(const Json& part);
/// `kind` is the part's name in the file, such as "normalizer".
[[noreturn]] void refuse_part(std::string_view kind, const Json& part);

/// The "pattern" of a part.
Pattern pattern_of(const Json& part);

}  // namespace troupe::text
