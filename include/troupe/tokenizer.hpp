#pragma once

// Text to token ids and back, as Hugging Face's `tokenizers` does it. Link `troupe::text`.
//
//     const troupe::Tokenizer tokenizer("SmolLM2-135M-Instruct/tokenizer.json");
//     std::vector<std::int64_t> ids = tokenizer.encode("Why is the sky blue?").ids;
//     std::string text = tokenizer.decode(ids);

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/error.hpp"

namespace troupe {

/// Each list has an element for each token.
struct Encoding {
  std::vector<std::int64_t> ids;
  /// Which text of a pair the token belongs to, as the model numbers them.
  std::vector<std::int64_t> type_ids;
  /// 0 for padding, and 1 for the rest.
  std::vector<std::int64_t> attention_mask;
};

/// Some bytes of a text.
struct TextRange {
  std::size_t start = 0;
  std::size_t end = 0;
};

struct EncodeOptions {
  static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

  /// Whether to put the model's own tokens around the text, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Whether text that spells a special token stays text. Set it for text that you do not trust.
  bool split_special_tokens = false;
  /// The most tokens in all. The text is cut short to fit. By default it is the file's own limit,
  /// if the file has one.
  std::optional<std::size_t> max_length{};
  /// Whether to pad the result, if the file asks for that.
  bool pad = true;
  /// The same as `split_special_tokens`, for tokens that touch these parts of the text, or of the
  /// first of a pair. They must be in order.
  std::span<const TextRange> untrusted{};
};

struct DecodeOptions {
  bool skip_special_tokens = true;
};

/// It never changes, so several threads may use one at once. Copies share the vocabulary.
class Tokenizer {
 public:
  /// Reads a `tokenizer.json`, or the one in a folder. Throws `unsupported` with the name of any
  /// part that Troupe lacks.
  explicit Tokenizer(const std::filesystem::path& path);

  /// These throw `invalid_argument` unless the text is UTF-8.
  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_pair(std::string_view first, std::string_view second,
                       const EncodeOptions& options = {}) const;

  /// Bytes that form no character become U+FFFD, and ids that no token has are left out.
  std::string decode(std::span<const std::int64_t> ids, const DecodeOptions& options = {}) const;

  /// A token is spelt as in the file, such as "Ġsky".
  std::optional<std::int64_t> id_of(std::string_view token) const;
  std::optional<std::string> token_of(std::int64_t id) const;

 private:
  friend class Detokenizer;
  struct Parts;

  std::shared_ptr<const Parts> parts_;
};

/// Decodes tokens one at a time, as a model makes them. It gives whole characters only.
class Detokenizer {
 public:
  /// `context` is the end of the tokens before, on which a leading space may depend.
  explicit Detokenizer(Tokenizer tokenizer, const DecodeOptions& options = {},
                       std::span<const std::int64_t> context = {});

  /// The text that this token completes, which may be none.
  std::string push(std::int64_t id);
  /// What it still holds back, with U+FFFD for a character that was never completed.
  std::string flush();

 private:
  std::string release(const std::string& text);

  Tokenizer tokenizer_;
  DecodeOptions options_;
  /// The tokens that it released last, and then those that it holds back.
  std::vector<std::int64_t> ids_;
  std::size_t released_ = 0;
  std::string released_text_;
};

}  // namespace troupe
