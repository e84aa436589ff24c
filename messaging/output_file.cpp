#include "messaging/output_file.hpp"

#include <unistd.h>

#include <fstream>

#include "messaging/fail.hpp"

namespace troupe {

void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write) {
  // A device or a pipe is written to as it is, and a link keeps leading where it did.
  std::error_code error;
  const bool is_special = is_other(status(path, error));
  std::filesystem::path target = is_special ? path : weakly_canonical(path, error);
  if (target.empty()) target = path;
  const std::filesystem::path partial =
      is_special ? target.string() : fmt::format("{}.{}.partial", target.string(), gettid());
  try {
    std::ofstream file(partial, std::ios::binary);
    if (file) write(file);
    if (file) file.close();
    error.assign(file ? 0 : errno, std::generic_category());
    if (file && !is_special) std::filesystem::rename(partial, target, error);
    if (!file || error) fail(ErrorCode::io, "cannot write {}: {}", path.string(), error.message());
  } catch (...) {
    if (!is_special) unlink(partial.c_str());
    throw;
  }
}

}  // namespace troupe
