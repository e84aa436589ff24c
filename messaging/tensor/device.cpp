#include "troupe/device.hpp"

#include <charconv>

#include "support/fail.hpp"

namespace troupe {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {Kind::cpu, 0};
  if (text == "cuda") return {Kind::cuda, 0};
  if (constexpr std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
    int index = -1;
    const auto parsed = std::from_chars(text.begin() + prefix.size(), text.end(), index);
    if (parsed.ptr == text.end() && index >= 0) return {Kind::cuda, index};
  }
  fail(ErrorCode::invalid_argument, "{} is not a device; expected cpu, cuda or cuda:N",
       in_quotes(text));
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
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
