#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe {

/// Where a tensor lives or a node runs.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  /// Reads "cpu", "cuda" or "cuda:1".
  static Device parse(std::string_view text);

  friend bool operator==(Device, Device) = default;
};

std::string to_string(Device device);

}  // namespace troupe
