#pragma once

#include <troupe/troupe.hpp>

#include "troupe/tokenizer.hpp"

namespace examples {

/// Whisper, which turns speech into text.
class Whisper {
 public:
  /// `model` is a folder, or a repository on Hugging Face. `language` is a code such as "en"; if it
  /// is empty, the model tells for each utterance.
  Whisper(const std::string& model, const std::string& language);

  /// On one line.
  std::string text_of(const troupe::Tensor& tokens) const;

  /// From "samples", at most 30 seconds at 16 kHz, to the "tokens" that are likeliest one by one.
  troupe::Graph graph;

 private:
  troupe::Tokenizer tokeniser_;
  /// The tokens from here on are not text.
  std::int64_t end_of_text_;
};

}  // namespace examples
