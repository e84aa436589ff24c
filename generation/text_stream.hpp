#pragma once

#include "troupe/tokenizer.hpp"

namespace troupe::generation {

/// Turns tokens into text that ends before the first stop string. It holds back text that may yet
/// turn out to begin one.
class TextStream {
 public:
  /// Throws if the stop strings pass their limits.
  TextStream(Detokenizer detokenizer, std::vector<std::string> stops);

  /// The text that is now certain.
  std::string push(std::int64_t id) { return release(detokenizer_.push(id), false); }
  /// The rest, when no more tokens come.
  std::string flush() { return release(detokenizer_.flush(), true); }
  bool has_stopped() const { return has_stopped_; }

 private:
  std::string release(const std::string& more, bool is_last);

  Detokenizer detokenizer_;
  std::vector<std::string> stops_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace troupe::generation
