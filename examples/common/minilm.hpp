#pragma once

#include <troupe/tokenizer.hpp>
#include <troupe/troupe.hpp>

namespace examples {

/// all-MiniLM-L6-v2, which turns a sentence into a vector. It is fetched on first use.
class MiniLm {
 public:
  static constexpr std::size_t most_tokens = 256;

  MiniLm();

  /// The graph's input for a text, which is cut short after `most_tokens`.
  troupe::Inputs inputs_for(std::string_view text) const;

  /// From rows of "tokens", which may be padded with zeros, to rows of "embedding" of length 1.
  const troupe::Graph graph;

 private:
  troupe::Tokenizer tokeniser_;
};

}  // namespace examples
