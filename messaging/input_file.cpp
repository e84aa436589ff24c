#include "messaging/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "messaging/dtypes.hpp"
#include "messaging/fail.hpp"
#include "messaging/strides.hpp"
#include "messaging/tensor_body.hpp"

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

Tensor InputFile::read_tensor(std::uint64_t offset, DType dtype, const Shape& shape) const {
  return filled_with_bytes(Tensor::uninitialized(dtype, shape),
                           [&](std::span<std::byte> bytes) { read(offset, bytes); });
}

Tensor InputFile::map_tensor(std::uint64_t offset, DType dtype, const Shape& shape) const {
  // A process has only so many mappings, and small tensors would use them up.
  constexpr std::size_t least_mapped_bytes = std::size_t{1} << 20;
  const std::size_t size = byte_size(dtype, shape.element_count());
  if (size < least_mapped_bytes || dtype == DType::boolean ||
      offset % std::max<std::size_t>(byte_width(dtype), 1) != 0) {
    return filled_with_bytes(Tensor::uninitialized(dtype, shape),
                             [&](std::span<std::byte> bytes) { read_unchecked(offset, bytes); });
  }
  // Reading the last byte fails if the file is too short, where touching its page would crash.
  std::byte last{};
  read_unchecked(offset + size - 1, {&last, 1});
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* const pages = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor_,
                           static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) cannot_read(path_, std::generic_category().message(errno));
  std::shared_ptr<void> mapping(pages,
                                [length = lead + size](void* first) { munmap(first, length); });
  return tensor_over(borrow_buffer(static_cast<std::byte*>(pages) + lead, std::move(mapping)),
                     dtype, shape, row_major(shape));
}

std::string InputFile::read_up_to(std::uint64_t offset, std::uint64_t length) const {
  std::string bytes(std::min(length, size_ - std::min(offset, size_)), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string InputFile::recognise_impostor() const {
  if (size_ == 0) return "empty";
  const std::string head = read_up_to(0, 256);
  // Editors and servers put a byte order mark or blank lines first.
  const std::string_view text = std::string_view(head).substr(
      std::min(head.find_first_not_of("\xEF\xBB\xBF \t\r\n"), head.size()));
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer (`git lfs pull` fetches the real file)";
  }
  if (text.starts_with('<')) return "an HTML or XML page (the download may have failed)";
  if (text.starts_with('{')) return "JSON text";
  if (text.starts_with("PK\x03\x04")) return "a zip archive";
  if (text.starts_with("\x1F\x8B")) return "a gzip archive";
  return "";
}

Tensor filled_with_bytes(Tensor tensor, FunctionRef<void(std::span<std::byte>)> fill) {
  const std::span<std::byte> bytes = tensor.edit_bytes();
  fill(bytes);
  if (tensor.dtype() == DType::boolean) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(byte != std::byte{0});
  }
  return tensor;
}

void fail_to_read(const std::filesystem::path& path, std::string_view as) {
  const Error cause = current_error();
  if (cause.code() == ErrorCode::io) throw Error(cause);
  fail(cause.code(), "cannot read {} as {}: {}", path.string(), as, cause.what());
}

}  // namespace troupe
