#pragma once

#include <troupe/troupe.hpp>

namespace examples {

/// The stages "read" and "detect". They turn the "path" of a sound file into an item for each
/// "chunk" of it, with the chance that it is "speech". `vad` is Silero's file, or empty to fetch
/// it. With `in_real_time`, the chunks come as they would from a microphone.
std::vector<troupe::Stage> listening_stages(const std::string& vad, bool in_real_time);

}  // namespace examples
