#include "support/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "support/fail.hpp"

namespace troupe {
namespace {

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view why) {
  fail(ErrorCode::io, "cannot read {}: {}", path.string(), why);
}

std::int64_t modified_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

/// Fresh pages cost less in one call than in a fault each. An older kernel refuses, at no harm.
void populate([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_POPULATE_WRITE
  const auto page_size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (memory.size() < 8 * page_size) return;
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory.data()) % page_size;
  madvise(memory.data() - lead, lead + memory.size(), MADV_POPULATE_WRITE);
#endif
}

}  // namespace

// O_NONBLOCK keeps a named pipe from blocking the call. It has no effect on a regular file.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) cannot_read(path_, std::generic_category().message(errno));
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    cannot_read(path_, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  size_ = status.st_size;
  modified_ns_ = modified_ns(status);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::uint64_t offset, std::span<std::byte> target) const {
  read_unchecked(offset, target);
  require_unchanged();
}

void InputFile::read_unchecked(std::uint64_t offset, std::span<std::byte> target) const {
  populate(target);
  while (!target.empty()) {
    const ssize_t count =
        pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) cannot_read(path_, std::generic_category().message(errno));
    if (count == 0) cannot_read(path_, "it is truncated");
    target = target.subspan(count);
    offset += count;
  }
}

void InputFile::require_unchanged() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || modified_ns(status) != modified_ns_ ||
      std::cmp_not_equal(status.st_size, size_)) {
    cannot_read(path_, "it changed while it was being read");
  }
}

std::string InputFile::read_up_to(std::uint64_t offset, std::uint64_t length) const {
  std::string bytes(std::min(length, size_ - std::min(offset, size_)), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string InputFile::diagnose(std::string_view otherwise) const {
  if (size_ == 0) return "it is empty";
  const std::string head = read_up_to(0, 256);
  // Editors and servers put a byte order mark or blank lines first.
  const std::string_view text = std::string_view(head).substr(
      std::min(head.find_first_not_of("\xEF\xBB\xBF \t\r\n"), head.size()));
  if (text.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer (`git lfs pull` fetches the real file)";
  }
  if (text.starts_with('<')) return "it is an HTML or XML page (the download may have failed)";
  if (text.starts_with('{')) return "it is JSON text";
  if (text.starts_with("PK\x03\x04")) return "it is a zip archive";
  if (text.starts_with("\x1F\x8B")) return "it is a gzip archive";
  return std::string(otherwise);
}

void fail_to_read(const std::filesystem::path& path, std::string_view as) {
  const Error cause = current_error();
  if (cause.code() == ErrorCode::io) throw Error(cause);
  fail(cause.code(), "cannot read {} as {}: {}", path.string(), as, cause.what());
}

}  // namespace troupe
