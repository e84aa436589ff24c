#pragma once

#include <cstdlib>
#include <filesystem>

namespace troupe::test {

/// A file of the repository. On another machine than the build's, TROUPE_SOURCE_DIR says where that
/// is.
inline std::filesystem::path source_file(const std::filesystem::path& name) {
  const char* const moved = std::getenv("TROUPE_SOURCE_DIR");
  return (moved != nullptr ? moved : TROUPE_SOURCE_DIR) / name;
}

}  // namespace troupe::test
