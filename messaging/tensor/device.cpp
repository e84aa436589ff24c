#include "troupe/device.hpp"

#include <charconv>

#include "support/fail.hpp"

namespace troupe {

Device Device::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view kind = text.substr(0, colon);
  const std::string_view number = colon == std::string_view::npos ? "0" : text.substr(colon + 1);
  int index = -1;
  const bool is_whole = std::from_chars(number.begin(), number.end(), index).ptr == number.end();
  require((kind == "cpu" || kind == "cuda") && is_whole && index >= 0,
          "{} is not a device; expected cpu, cpu:N, cuda or cuda:N", in_quotes(text));
  return {kind == "cpu" ? Kind::cpu : Kind::cuda, index};
}

std::string to_string(Device device) {
  if (device == Device()) return "cpu";
  if (device.kind == Device::Kind::worker) return "a worker";
  return fmt::format("{}:{}", device.kind == Device::Kind::cpu ? "cpu" : "cuda", device.index);
}

std::string_view to_string(Engine engine) noexcept {
  switch (engine) {
    case Engine::simd: return "simd";
    case Engine::onednn: return "onednn";
    case Engine::native: return "native";
    case Engine::cuda: return "cuda";
    default: return "any";
  }
}

}  // namespace troupe
