#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe {

/// Where a tensor lives or a node runs. CPU devices share the host's memory, so a tensor that any
/// of them makes is on "cpu".
struct Device {
  /// Only a tensor can be on `worker`. It is one that a model has left on its workers, and it is
  /// fetched from there when it is first read.
  enum class Kind : std::uint8_t { cpu, cuda, worker };

  Kind kind = Kind::cpu;
  int index = 0;

  /// Reads "cpu", "cpu:1", "cuda" or "cuda:1".
  static Device parse(std::string_view text);

  friend bool operator==(Device, Device) = default;
};

std::string to_string(Device device);

/// Whose kernel a node runs.
enum class Engine : std::uint8_t {
  any,     ///< The best that the model's device has.
  simd,    ///< Troupe's tuned vector code for the CPU. It leaves unusual cases to the next two.
  onednn,  ///< oneDNN's, on the CPU. It leaves cases that are tiny or unusual to `native`.
  native,  ///< Troupe's general code for the CPU.
  cuda,
};

std::string_view to_string(Engine engine) noexcept;

}  // namespace troupe
