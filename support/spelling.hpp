#pragma once

#include <span>
#include <string>
#include <string_view>

namespace troupe {

/// `; did you mean "Conv"?` for the candidate that is nearest to `word`, or "" if none is near.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace troupe
