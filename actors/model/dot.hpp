#pragma once

#include <string>
#include <string_view>

namespace troupe {

/// A string in Graphviz's language that shows both lines as they are.
std::string dot_label(std::string_view first, std::string_view second = {});

}  // namespace troupe
