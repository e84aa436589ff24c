#pragma once

#include <sched.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace troupe {

/// The tightest limits among the control groups (version 1 or 2) that hold this process.
struct ContainerLimits {
  /// In cores; 1.5 is one and a half.
  std::optional<double> cpu_quota;
  std::optional<std::size_t> memory;

  /// `root` is the folder that holds "proc" and "sys".
  static ContainerLimits read(const std::filesystem::path& root = "/");
};

/// Some of the machine's CPUs.
class CpuSet {
 public:
  /// Those that the calling thread may run on.
  CpuSet();
  /// Throws unless the process could run on each.
  explicit CpuSet(std::span<const int> numbers);

  int count() const;
  /// Rising.
  std::vector<int> numbers() const;
  /// Keeps the calling thread to them.
  void adopt() const noexcept;

 private:
  std::array<cpu_set_t, 8> mask_{};
};

/// The CPUs in the calling thread's affinity mask, or the quota rounded up if that is fewer.
int usable_cpus(const ContainerLimits& limits = ContainerLimits::read());

/// The bytes of memory in the machine, or in the container if that is fewer.
std::size_t usable_memory();

}  // namespace troupe
