#pragma once

#include <troupe/troupe.hpp>

namespace examples {

/// A Piper voice, which turns text into speech.
struct Piper {
  /// `voice` is an ONNX file with its JSON beside it, or a name such as "en_US-ljspeech-medium".
  explicit Piper(const std::string& voice);

  /// From a "sentence" to its "samples".
  std::vector<troupe::Stage> stages;
  int rate;
};

}  // namespace examples
