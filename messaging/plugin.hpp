#pragma once

#include <filesystem>

namespace troupe {

/// Loads a plugin for good, and finds something that it exports. A relative path starts beside the
/// library. Throws `io` with the dynamic linker's reason.
const void* plugin_symbol(const std::filesystem::path& file, const char* symbol);

}  // namespace troupe
