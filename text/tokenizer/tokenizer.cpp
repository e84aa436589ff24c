#include "troupe/tokenizer.hpp"

#include <algorithm>

#include "text/refuse.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/layout.hpp"
#include "text/tokenizer/models.hpp"
#include "text/unicode.hpp"

namespace troupe {

using text::AddedTokens;
using text::Ids;
using text::Json;
using text::member;
using text::refuse;

struct Tokenizer::Parts {
  explicit Parts(const Json& file)
      : normalize(text::read_normalizer(member(file, "normalizer"))),
        split_into_words(text::read_pre_tokenizer(member(file, "pre_tokenizer"))),
        encode_word(text::read_model(file.at("model"), vocabulary)),
        added(member(file, "added_tokens"), vocabulary, normalize),
        layout(file),
        join(text::read_decoder(member(file, "decoder"))) {}

  Ids encode(std::string_view text, bool takes_special,
             std::span<const TextRange> untrusted) const {
    text::require_valid(text);
    const auto is_trusted = [&](TextRange token) {
      const auto next = std::ranges::upper_bound(untrusted, token.start, {}, &TextRange::end);
      return takes_special && (next == untrusted.end() || next->start >= token.end);
    };
    // Normalising loses track of the ranges, so with any, all special tokens are sought before it.
    using enum AddedTokens::Sought;
    const auto trusts_all = [&](TextRange /*token*/) { return takes_special && untrusted.empty(); };
    Ids ids;
    added.split(text, untrusted.empty() ? as_written : as_written_or_special, is_trusted, ids,
                [&](std::string_view raw) {
                  const std::string normal = normalize(raw);
                  const bool is_start =
                      raw.data() == text.data() && !drops(text::first_character(raw).bytes);
                  added.split(normal, normalized, trusts_all, ids, [&](std::string_view part) {
                    const bool is_first = is_start && part.data() == normal.data();
                    for (const text::Word& word : split_into_words({std::string(part), is_first}))
                      encode_word(word.text, ids);
                  });
                });
    return ids;
  }

  /// Whether normalising removes this character from the start of a text.
  bool drops(std::string_view character) const {
    return normalize(std::string(character) + 'a') == normalize("a");
  }

  /// Null if there is none.
  const std::string* token_of(std::int64_t id) const {
    const std::string* const token = added.token_of(id);
    return token != nullptr ? token : vocabulary.token_of(id);
  }
  bool shows(std::int64_t id, const DecodeOptions& options) const {
    return token_of(id) != nullptr && !(options.skip_special_tokens && added.is_special(id));
  }

  text::Vocabulary vocabulary;
  text::Normalizer normalize;
  text::PreTokenizer split_into_words;
  text::WordEncoder encode_word;
  AddedTokens added;
  text::Layout layout;
  text::Decoder join;
};

Tokenizer::Tokenizer(const std::filesystem::path& path) {
  std::error_code unknown;
  const std::string name = is_directory(path, unknown) ? path / "tokenizer.json" : path;
  const std::string file = text::read_file(name);
  try {
    parts_ = std::make_shared<const Parts>(Json::parse(file));
  } catch (const Json::exception& error) {
    refuse(ErrorCode::invalid_model, "{} is not a tokenizer.json: {}", name,
           text::repaired(error.what()));
  } catch (const Error& error) {
    refuse(error.code(), "{}: {}", name, error.what());
  }
}

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return parts_->layout.arrange(
      {parts_->encode(text, !options.split_special_tokens, options.untrusted)}, options);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                const EncodeOptions& options) const {
  const bool takes_special = !options.split_special_tokens;
  return parts_->layout.arrange({parts_->encode(first, takes_special, options.untrusted),
                                 parts_->encode(second, takes_special, {})},
                                options);
}

std::string Tokenizer::decode(std::span<const std::int64_t> ids,
                              const DecodeOptions& options) const {
  text::Tokens tokens;
  for (const std::int64_t id : ids) {
    if (parts_->shows(id, options)) tokens.push_back(*parts_->token_of(id));
  }
  return parts_->join(std::move(tokens));
}

std::optional<std::int64_t> Tokenizer::id_of(std::string_view token) const {
  const std::optional<std::int64_t> id = parts_->added.id_of(token);
  return id ? id : parts_->vocabulary.id_of(token);
}

std::optional<std::string> Tokenizer::token_of(std::int64_t id) const {
  const std::string* const token = parts_->token_of(id);
  return token != nullptr ? std::optional(*token) : std::nullopt;
}

Detokenizer::Detokenizer(Tokenizer tokenizer, const DecodeOptions& options,
                         std::span<const std::int64_t> context)
    : tokenizer_(std::move(tokenizer)), options_(options) {
  for (const std::int64_t id : context) push(id);
}

std::string Detokenizer::push(std::int64_t id) {
  // Each token decodes all that is held back again, so bytes that never make sense must not pile
  // up.
  constexpr std::size_t most_held = 256;
  if (!tokenizer_.parts_->shows(id, options_)) return "";
  ids_.push_back(id);
  const std::string text = tokenizer_.decode(ids_, options_);
  const bool holds =
      text.ends_with(text::replacement_character) && ids_.size() - released_ < most_held;
  return holds ? "" : release(text);
}

std::string Detokenizer::flush() {
  return ids_.size() > released_ ? release(tokenizer_.decode(ids_, options_)) : "";
}

std::string Detokenizer::release(const std::string& text) {
  ids_.erase(ids_.begin(), ids_.begin() + static_cast<std::ptrdiff_t>(released_));
  released_ = ids_.size();
  const std::string before = std::exchange(released_text_, tokenizer_.decode(ids_, options_));
  // A faulty byte may have spoilt the text before it, which has gone out already.
  return text.starts_with(before) ? text.substr(before.size()) : released_text_;
}

}  // namespace troupe
