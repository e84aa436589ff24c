#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace troupe {

/// An open regular file that any thread may read at any offset. It is read and never mapped, so a
/// file that shrinks gives an error rather than a signal.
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
  /// Up to `length` bytes; fewer if the file ends first.
  std::string read_up_to(std::uint64_t offset, std::uint64_t length) const;

  /// What the file is if it is a common result of a failed download, such as "an HTML page".
  /// Otherwise "".
  std::string recognise_impostor() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
  std::int64_t modified_ns_ = 0;
};

}  // namespace troupe
