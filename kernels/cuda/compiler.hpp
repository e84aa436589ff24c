#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace troupe::kernels::cuda {

struct DeviceHeader {
  const char* name;
  const char* text;
};
/// The files of `kernels/cuda/device/`, which the build embeds.
std::span<const DeviceHeader> device_headers();

/// Compiles generated kernels with NVRTC, and keeps them on disk. It needs no GPU. Any thread, and
/// any number of processes, may use the same folder.
class Compiler {
 public:
  /// `architecture` is such as 90. With an empty `folder`, or one that cannot be written to,
  /// nothing is kept. The oldest files there are removed until the rest fit `most_bytes`.
  Compiler(int architecture, std::filesystem::path folder, std::uintmax_t most_bytes = 256 << 20);

  /// `$XDG_CACHE_HOME/troupe/kernels`, which is in `~/.cache` by default.
  static std::filesystem::path usual_folder();

  /// The machine code.
  std::string compile(const std::string& source) const;

 private:
  std::string run_nvrtc(const std::string& source) const;

  std::string architecture_;
  std::filesystem::path folder_;
  /// All that the code depends on besides its source.
  std::string fingerprint_;
};

}  // namespace troupe::kernels::cuda
