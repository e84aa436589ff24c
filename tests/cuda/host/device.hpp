#pragma once

// A stand-in for a GPU. Preloaded, it takes the calls that the real plugin makes to CUDA, NVRTC,
// cuBLASLt and cuDNN, and carries them out on the host, one at a time and at once. It shows wrong
// values and broken rules. It says nothing of races or of speed.
//
//   CUDA_ON_HOST_TALLY  a file that gets what has been counted, at exit
//   CUDA_ON_HOST_DRY    if it is set, kernels are counted, but neither compiled nor run

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace troupe::test::host {

/// Says what a GPU would not have allowed, and ends the process. An error could be swallowed.
[[noreturn]] void violation(std::string_view what) noexcept;
inline void demand(bool holds, std::string_view what) noexcept {
  if (!holds) violation(what);
}

bool is_dry();
/// Adds one to the count of this name.
void tally(const std::string& name);
/// Whether a test has asked for the next step of this name to fail.
bool is_to_fail(const std::string& name);

/// The real function of this name in one of NVIDIA's libraries.
void* real_function(const char* library, const char* name);

using Command = std::function<void()>;
using Graph = std::vector<Command>;

struct Stream {
  static Stream& of(cudaStream_t handle);

  /// Runs a command, or records it. `kind` is what it is counted as.
  void submit(const std::string& kind, Command command) const;
  /// For a call that may not be recorded.
  void refuse_capture(std::string_view call) const;

  /// Null unless it is being captured.
  Graph* capture = nullptr;
};

/// While it lasts, this thread is the device: no other is, and it may touch the device's memory.
class OnDevice {
 public:
  OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  int rights_before_ = 0;
};

/// Demands that these bytes lie in one block of the device's memory, or of pinned memory.
void demand_reachable(const void* first, std::size_t bytes, std::string_view what);

}  // namespace troupe::test::host
