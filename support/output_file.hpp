#pragma once

#include <csignal>
#include <filesystem>
#include <iosfwd>
#include <optional>
#include <span>

#include "support/function_ref.hpp"

namespace troupe {

/// While it lasts, the signals that ask a process to end wait, if they come to this thread.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
  ~DeferredInterrupts();

 private:
  sigset_t deferred_{};
};

/// A new file that has no name until it is whole and on the disk, so that nothing is left of it if
/// the process ends first. A file system that cannot do that gets a hidden name, and interrupts
/// wait. Errors are `io`.
class OutputFile {
 public:
  /// Has `write` fill it. It has the permissions of the file at `path`, or if there is none, `mode`
  /// less the umask.
  OutputFile(std::filesystem::path path, FunctionRef<void(std::ostream&)> write,
             mode_t mode = 0666);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Takes away the permissions that `other` lacks, if that exists.
  void restrict_to(const std::filesystem::path& other) const;

  /// Gives it its path, in the place of any file that has it.
  void replace();
  /// Gives it this path in the same folder, or returns false if that is taken.
  bool create(const std::filesystem::path& path);

 private:
  explicit OutputFile(std::filesystem::path path) : path_(std::move(path)) {}

  void open_draft(mode_t mode);
  void choose_hidden_name();
  bool link_as(const std::filesystem::path& path) const;
  void rename_to(const std::filesystem::path& path);
  /// Throws with the cause in `errno`.
  void check(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  /// Empty while it has none.
  std::filesystem::path hidden_name_;
  std::optional<DeferredInterrupts> interrupts_;
};

/// The file that saving to `path` replaces. A link keeps leading where it did, unless that is to a
/// blob of a download cache, which other models share.
std::filesystem::path destination_of(const std::filesystem::path& path);

/// Replaces the destination of `path` with an `OutputFile`. A device or a pipe is written to as it
/// is.
void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write);

void write_bytes(std::ostream& file, std::span<const std::byte> bytes);

}  // namespace troupe
