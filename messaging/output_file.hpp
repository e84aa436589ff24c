#pragma once

#include <filesystem>
#include <iosfwd>

#include "messaging/function_ref.hpp"

namespace troupe {

/// Has `write` fill a new file, which takes the place of `path` only once it is whole. Throws `io`.
void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write);

}  // namespace troupe
