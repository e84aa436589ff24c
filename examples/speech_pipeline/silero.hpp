#pragma once

#include <filesystem>

/// Silero VAD, which says how likely a chunk of sound is to be speech.
namespace examples::silero {

inline constexpr int rate = 16'000;
/// Samples in a chunk.
inline constexpr std::size_t chunk_size = 512;
/// How many samples of the chunk before it the model is shown too.
inline constexpr std::size_t context_size = 64;

/// The ONNX file, which is taken on first use from the package that its makers publish.
std::filesystem::path fetch();

}  // namespace examples::silero
