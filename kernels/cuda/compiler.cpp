// A kept kernel is a file that holds the fingerprint and the source, a hash of the machine code on
// a line of its own, and then that code. Any other file is simply replaced.

#include "kernels/cuda/compiler.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>
#include <vector>

#include "support/fail.hpp"
#include "support/output_file.hpp"

namespace troupe::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;
constexpr std::string_view extension = ".kernel";

std::string hash_of(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS)
    fail(ErrorCode::internal, "NVRTC failed: {}", nvrtcGetErrorString(status));
}

/// Empty unless the file is whole and has this key.
std::string read_kept(const fs::path& file, const std::string& key) {
  const std::string kept =
      (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
  const std::string code = kept.substr(std::min(kept.size(), key.size() + hash_of("").size() + 1));
  return kept.starts_with(key + hash_of(code) + '\n') ? code : "";
}

/// A cache that cannot be written only costs time.
void keep(const fs::path& file, const std::string& key, const std::string& code) try {
  create_directories(file.parent_path());
  replace_file(file, [&](std::ostream& kept) { kept << key << hash_of(code) << '\n' << code; });
} catch (const std::exception& error) {
  write_log(LogLevel::info, fmt::format("a compiled kernel is not kept: {}", error.what()));
}

void prune(const fs::path& folder, std::uintmax_t most_bytes) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (fs::directory_iterator next(folder, ignored); next != end(next); next.increment(ignored)) {
    if (next->path().extension() == extension)
      files.emplace_back(next->last_write_time(ignored), *next);
  }
  std::ranges::sort(files, std::greater<>());
  std::uintmax_t bytes = 0;
  for (const auto& [time, file] : files) {
    std::error_code error;
    const std::uintmax_t size = file_size(file, error);
    if (error) continue;
    bytes += size;
    if (bytes > most_bytes) remove(file, ignored);
  }
}

}  // namespace

Compiler::Compiler(int architecture, fs::path folder, std::uintmax_t most_bytes)
    : architecture_(fmt::format("--gpu-architecture=sm_{}", architecture)),
      folder_(std::move(folder)) {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtcVersion(&major, &minor));
  std::string headers;
  for (const DeviceHeader& header : device_headers()) headers += header.text;
  fingerprint_ = fmt::format("Troupe kernel {}\nNVRTC {}.{} {} {}\n", format_version, major, minor,
                             architecture_, hash_of(headers));
  prune(folder_, most_bytes);
}

fs::path Compiler::usual_folder() {
  const auto setting = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (setting("XDG_CACHE_HOME").is_absolute()) return setting("XDG_CACHE_HOME") / "troupe/kernels";
  return setting("HOME").is_absolute() ? setting("HOME") / ".cache/troupe/kernels" : "";
}

std::string Compiler::compile(const std::string& source) const {
  if (folder_.empty()) return run_nvrtc(source);
  const std::string key = fingerprint_ + source;
  const fs::path file = folder_ / (hash_of(key) + std::string(extension));
  std::string code = read_kept(file, key);
  if (code.empty()) keep(file, key, code = run_nvrtc(source));
  return code;
}

std::string Compiler::run_nvrtc(const std::string& source) const {
  std::vector<const char*> texts;
  std::vector<const char*> names;
  for (const DeviceHeader& header : device_headers()) {
    texts.push_back(header.text);
    names.push_back(header.name);
  }
  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, source.c_str(), "generated.cu",
                                 static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get_bytes) {
    std::size_t size = 0;
    check_nvrtc(get_size(program, &size));
    std::string bytes(size, '\0');
    check_nvrtc(get_bytes(program, bytes.data()));
    return bytes;
  };

  const std::array options{architecture_.c_str(), "--std=c++20",
                           "--device-as-default-execution-space"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    fail(ErrorCode::internal, "NVRTC could not compile a kernel: {}\n{}",
         fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str(), source);
  }
  return fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace troupe::kernels::cuda
