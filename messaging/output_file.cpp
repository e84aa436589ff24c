#include "messaging/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "messaging/fail.hpp"

namespace troupe {
namespace {

/// Without this, a power cut could keep the renaming and lose the contents.
std::error_code flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  const int failure = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  return {failure, std::generic_category()};
}

}  // namespace

void write_bytes(std::ostream& file, std::span<const std::byte> bytes) {
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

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
    if (file && !is_special) error = flush_to_disk(partial);
    if (file && !is_special && !error) std::filesystem::rename(partial, target, error);
    if (!file || error) fail(ErrorCode::io, "cannot write {}: {}", path.string(), error.message());
  } catch (...) {
    if (!is_special) unlink(partial.c_str());
    throw;
  }
}

}  // namespace troupe
