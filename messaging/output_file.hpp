#pragma once

#include <filesystem>
#include <iosfwd>
#include <span>

#include "messaging/function_ref.hpp"

namespace troupe {

/// Has `write` fill a new file, which takes the place of `path` only once it is whole and on the
/// disk. Throws `io`.
void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write);

void write_bytes(std::ostream& file, std::span<const std::byte> bytes);

}  // namespace troupe
