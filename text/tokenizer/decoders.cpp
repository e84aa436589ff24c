#include <fmt/ranges.h>

#include <charconv>

#include "text/tokenizer/byte_level.hpp"
#include "text/tokenizer/steps.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

using DecodingStep = std::function<void(Tokens& tokens)>;

std::string joined(const Tokens& tokens, std::string_view separator = "") {
  return fmt::to_string(fmt::join(tokens, separator));
}

void replace_all(std::string& text, std::string_view old, std::string_view replacement) {
  if (old.empty()) return;
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size())
    text.replace(at, old.size(), replacement);
}

void read_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += read_bytes(token).value_or(token);
  tokens = {repaired(bytes)};
}

/// Of a token such as "<0xE2>".
std::optional<char> byte_in(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  const bool is_number = std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_number ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

/// A run of bytes with any fault becomes U+FFFD for each.
void read_fallback_bytes(Tokens& tokens) {
  Tokens texts;
  std::string run;
  const auto end_run = [&] {
    if (valid_length(run) < run.size()) {
      texts.insert(texts.end(), run.size(), std::string(replacement_character));
    } else if (!run.empty()) {
      texts.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = byte_in(token)) {
      run += *byte;
    } else {
      end_run();
      texts.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(texts);
}

void close_up_punctuation(std::string& text) {
  constexpr auto changes =
      std::to_array<std::pair<std::string_view, std::string_view>>({{" .", "."},
                                                                    {" ?", "?"},
                                                                    {" !", "!"},
                                                                    {" ,", ","},
                                                                    {" ' ", "'"},
                                                                    {" n't", "n't"},
                                                                    {" 'm", "'m"},
                                                                    {" do not", " don't"},
                                                                    {" 's", "'s"},
                                                                    {" 've", "'ve"},
                                                                    {" 're", "'re"}});
  for (const auto& [old, replacement] : changes) replace_all(text, old, replacement);
}

DecodingStep joining_pieces(const Json& part) {
  return [prefix = part.at("prefix").get<std::string>(),
          cleans = part.at("cleanup").get<bool>()](Tokens& tokens) {
    for (std::string& token : tokens) {
      if (&token != &tokens.front())
        token.starts_with(prefix) ? token.erase(0, prefix.size()) : token.insert(0, 1, ' ');
      if (cleans) close_up_punctuation(token);
    }
  };
}

DecodingStep stripping(const Json& part) {
  return
      [content = part.at("content").get<std::string>(), start = part.at("start").get<std::size_t>(),
       stop = part.at("stop").get<std::size_t>()](Tokens& tokens) {
        if (content.empty()) return;
        for (std::string& token : tokens) {
          std::string_view rest = token;
          for (std::size_t count = 0; count < start && rest.starts_with(content); ++count)
            rest.remove_prefix(content.size());
          for (std::size_t count = 0; count < stop && rest.ends_with(content); ++count)
            rest.remove_suffix(content.size());
          token = std::string(rest);
        }
      };
}

DecodingStep restoring_spaces(const Json& part) {
  return [form = Metaspace(part)](Tokens& tokens) {
    for (std::string& token : tokens) {
      const bool was_added =
          &token == &tokens.front() && form.prepends != Metaspace::Prepend::never;
      replace_all(token, form.replacement, was_added ? "" : " ");
    }
  };
}

DecodingStep decoding_step(const Json& part) {
  const std::string type = type_of(part);
  if (type == "ByteLevel") return read_byte_level;
  if (type == "ByteFallback") return read_fallback_bytes;
  if (type == "Fuse") return [](Tokens& tokens) { tokens = {joined(tokens)}; };
  if (type == "WordPiece") return joining_pieces(part);
  if (type == "Strip") return stripping(part);
  if (type == "Replace") {
    return [pattern = pattern_of(part),
            content = part.at("content").get<std::string>()](Tokens& tokens) {
      for (std::string& token : tokens) token = pattern.replace(token, content);
    };
  }
  if (type == "Metaspace") return restoring_spaces(part);
  if (type == "BPEDecoder") {
    return [suffix = part.at("suffix").get<std::string>()](Tokens& tokens) {
      for (std::string& token : tokens)
        replace_all(token, suffix, &token == &tokens.back() ? "" : " ");
    };
  }
  refuse_part("decoder", part);
}

std::size_t bytes_in(const Tokens& tokens) {
  std::size_t size = 0;
  for (const std::string& token : tokens) size += token.size();
  return size;
}

}  // namespace

Decoder read_decoder(const Json& part) {
  if (part.is_null()) return [](const Tokens& tokens) { return joined(tokens, " "); };
  std::vector<DecodingStep> steps;
  for (const Json* const each : steps_of(part, "decoders")) steps.push_back(decoding_step(*each));
  return [steps](Tokens tokens) {
    const std::size_t given = bytes_in(tokens) + tokens.size();
    for (const DecodingStep& step : steps) {
      step(tokens);
      check_growth(given, bytes_in(tokens));
    }
    return joined(tokens);
  };
}

}  // namespace troupe::text
