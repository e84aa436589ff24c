#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace troupe {

/// An open regular file that any thread may read at any offset.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  /// Fills `target`. Throws if the file ends first, or has been written to since it was opened.
  void read(std::uint64_t offset, std::span<std::byte> target) const;
  /// The same, for a caller that can tell whether it got the right bytes.
  void read_unchecked(std::uint64_t offset, std::span<std::byte> target) const;
  /// Throws if the file seems to have been written to since it was opened.
  void require_unchanged() const;
  /// Up to `length` bytes; fewer if the file ends first.
  std::string read_up_to(std::uint64_t offset, std::uint64_t length) const;

  /// Why the file cannot be read: such as "it is a zip archive" if it is a common result of a
  /// failed download, and else `otherwise`.
  std::string diagnose(std::string_view otherwise) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
  std::int64_t modified_ns_ = 0;
};

/// Throws the exception being handled again, saying which file could not be read and as what.
[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::string_view as);

}  // namespace troupe
