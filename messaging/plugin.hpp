#pragma once

namespace troupe {

/// Loads a plugin that lies beside the library, for good, and finds something that it exports.
/// Throws `io` with the dynamic linker's reason.
const void* plugin_symbol(const char* file_name, const char* symbol);

}  // namespace troupe
