#pragma once

#include <filesystem>
#include <functional>
#include <span>

namespace examples {

/// Reads a sound file of any rate, width and number of channels, a piece at a time. `take` gets the
/// mean of the channels at `rate`, in pieces of `size` samples. The last is filled up with silence.
void read_audio(const std::filesystem::path& path, int rate, std::size_t size,
                const std::function<void(std::span<const float>)>& take);

}  // namespace examples
