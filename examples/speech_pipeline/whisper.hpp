#pragma once

#include <troupe/generator.hpp>
#include <troupe/troupe.hpp>

namespace examples {

/// Whisper, which turns speech into text.
class Whisper {
 public:
  /// `model` is a folder, or a repository on Hugging Face. `language` is a code such as "en"; if it
  /// is empty, the model tells for each utterance.
  Whisper(const troupe::Runtime& runtime, const std::string& model, const std::string& language,
          troupe::Device device = {});

  /// It replaces an item's "samples", at most 30 seconds at 16 kHz, by their "text" on one line.
  troupe::Stage stage() const;

 private:
  troupe::GenerateOptions options_;
  troupe::Generator generator_;
};

}  // namespace examples
