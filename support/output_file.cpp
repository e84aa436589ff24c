#include "support/output_file.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "support/fail.hpp"

namespace troupe {
namespace {

[[noreturn]] void cannot_write(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorCode::io, "cannot write {}: {}", path.string(), cause);
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::filesystem::path path_of_descriptor(int descriptor) {
  return fmt::format("/proc/self/fd/{}", descriptor);
}

bool write_stream(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write) {
  std::ofstream file(path, std::ios::binary);
  if (file) write(file);
  if (file) file.close();
  return file.good();
}

/// Gives an open file the owner, mode and access list of another, as far as this process may.
void copy_permissions(const std::filesystem::path& from, const struct stat& status, int to) {
  constexpr const char* access_list = "system.posix_acl_access";
  const bool keeps_group = fchown(to, status.st_uid, status.st_gid) == 0 ||
                           fchown(to, static_cast<uid_t>(-1), status.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(from.c_str(), access_list, list.data(), list.size());
  const bool keeps_list = size > 0 && fsetxattr(to, access_list, list.data(), size, 0) == 0;
  if (!keeps_list) fremovexattr(to, access_list);

  mode_t mode = status.st_mode & ACCESSPERMS;
  // The group's bits would now be for other people, who get no more than everyone did.
  if (!keeps_group || (size > 0 && !keeps_list)) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(to, mode);
}

/// Puts the folder's new names on the disk, if its file system can.
void flush_folder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

DeferredInterrupts::DeferredInterrupts() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigemptyset(&deferred_);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    if (sigismember(&blocked, signal) == 0) sigaddset(&deferred_, signal);
  }
  pthread_sigmask(SIG_BLOCK, &deferred_, nullptr);
}

DeferredInterrupts::~DeferredInterrupts() { pthread_sigmask(SIG_UNBLOCK, &deferred_, nullptr); }

// It delegates so that the destructor runs if `write` throws.
OutputFile::OutputFile(std::filesystem::path path, FunctionRef<void(std::ostream&)> write,
                       mode_t mode)
    : OutputFile(std::move(path)) {
  struct stat old{};
  const bool has_old = stat(path_.c_str(), &old) == 0;
  open_draft(has_old ? S_IRUSR | S_IWUSR : mode);
  check(write_stream(hidden_name_.empty() ? path_of_descriptor(descriptor_) : hidden_name_, write));
  if (has_old) copy_permissions(path_, old, descriptor_);
  // Without this, a power cut could keep the name and lose the contents.
  check(fsync(descriptor_) == 0);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!hidden_name_.empty()) unlink(hidden_name_.c_str());
}

void OutputFile::open_draft(mode_t mode) {
  descriptor_ = open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ >= 0 && access(path_of_descriptor(descriptor_).c_str(), F_OK) == 0) return;
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
  choose_hidden_name();
  descriptor_ = open(hidden_name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  check(descriptor_ >= 0);
}

void OutputFile::choose_hidden_name() {
  interrupts_.emplace();
  std::random_device random;
  hidden_name_ = folder_of(path_) / fmt::format(".troupe-{:08x}{:08x}", random(), random());
}

void OutputFile::restrict_to(const std::filesystem::path& other) const {
  struct stat own{};
  struct stat others{};
  if (stat(other.c_str(), &others) != 0 || fstat(descriptor_, &own) != 0) return;
  fchmod(descriptor_, own.st_mode & others.st_mode & ACCESSPERMS);
}

void OutputFile::replace() {
  if (hidden_name_.empty()) {
    if (link_as(path_)) return;
    // Only a file that has a name can be renamed over another.
    choose_hidden_name();
    check(link_as(hidden_name_));
  }
  rename_to(path_);
}

bool OutputFile::create(const std::filesystem::path& path) {
  if (hidden_name_.empty()) {
    if (!link_as(path)) return false;
  } else {
    // Such a file system may have no hard links either, so an empty file claims the name.
    const int claim = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0);
    if (claim < 0 && errno == EEXIST) return false;
    check(claim >= 0);
    close(claim);
    rename_to(path);
  }
  flush_folder(folder_of(path));
  return true;
}

bool OutputFile::link_as(const std::filesystem::path& path) const {
  const std::filesystem::path unnamed = path_of_descriptor(descriptor_);
  if (linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0)
    return true;
  check(errno == EEXIST);
  return false;
}

void OutputFile::rename_to(const std::filesystem::path& path) {
  check(std::rename(hidden_name_.c_str(), path.c_str()) == 0);
  hidden_name_.clear();
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) cannot_write(path_);
}

std::filesystem::path destination_of(const std::filesystem::path& path) {
  std::error_code error;
  if (!is_symlink(path, error)) return path;
  const std::filesystem::path target = canonical(path, error);
  const std::filesystem::path folder = target.parent_path();
  const bool is_blob = folder.filename() == "blobs" || folder.parent_path().filename() == "blobs";
  return error || is_blob ? path : target;
}

void replace_file(const std::filesystem::path& path, FunctionRef<void(std::ostream&)> write) {
  if (std::error_code ignored; is_other(status(path, ignored))) {
    if (!write_stream(path, write)) cannot_write(path);
    return;
  }
  OutputFile(destination_of(path), write).replace();
}

void write_bytes(std::ostream& file, std::span<const std::byte> bytes) {
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

}  // namespace troupe
