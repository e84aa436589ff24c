#include "text/refuse.hpp"
#include "text/tokenizer/byte_level.hpp"
#include "text/tokenizer/steps.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

/// Appends the words that it makes of one.
using Splitter = std::function<void(const Word& text, Words& words)>;
using Splitters = std::vector<Splitter>;

/// What becomes of a delimiter.
enum class Behavior : std::uint8_t { removed, isolated, with_previous, with_next, contiguous };

Behavior behavior_of(const Json& part) {
  const auto name = optional_member<std::string>(part, "behavior").value_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::with_previous;
  if (name == "MergedWithNext") return Behavior::with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  refuse(ErrorCode::unsupported, "the pre_tokenizer's behavior \"{}\" is not supported", name);
}

bool continues_word(Behavior behavior, bool was_delimiter, bool is_delimiter) {
  switch (behavior) {
    case Behavior::with_previous: return is_delimiter && !was_delimiter;
    case Behavior::with_next: return was_delimiter && !is_delimiter;
    case Behavior::contiguous: return was_delimiter == is_delimiter;
    default: return false;
  }
}

Splitter splitting(Pattern pattern, Behavior behavior, bool inverts = false) {
  return [pattern = std::move(pattern), behavior, inverts](const Word& text, Words& words) {
    std::optional<bool> was_delimiter;
    pattern.scan(text.text, [&](std::string_view part, bool matches) {
      const bool is_delimiter = matches != inverts;
      if (was_delimiter && continues_word(behavior, *was_delimiter, is_delimiter)) {
        words.back().text += part;
      } else if (!is_delimiter || behavior != Behavior::removed) {
        words.push_back({std::string(part), text.is_first && part.data() == text.text.data()});
      }
      was_delimiter = is_delimiter;
    });
  };
}

Splitter at_spaces() { return splitting(Pattern::regex(R"(\s)"), Behavior::removed); }

Splitter at_punctuation(Behavior behavior) {
  return splitting(Pattern::regex(R"([!-/:-@\[-`{-~\p{P}])"), behavior);
}

Splitters byte_level_steps(const Json& part) {
  Splitters steps;
  if (optional_member<bool>(part, "add_prefix_space").value_or(true)) {
    steps.emplace_back([](const Word& text, Words& words) {
      words.push_back({(text.text.starts_with(' ') ? "" : " ") + text.text, text.is_first});
    });
  }
  if (optional_member<bool>(part, "use_regex").value_or(true)) {
    steps.push_back(splitting(
        Pattern::regex(
            R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Behavior::isolated));
  }
  steps.emplace_back([](const Word& text, Words& words) {
    words.push_back({spell_bytes(text.text), text.is_first});
  });
  return steps;
}

Splitters metaspace_steps(const Json& part) {
  const Metaspace form(part);
  Splitters steps{[form, space = Pattern::literal(" ")](const Word& text, Words& words) {
    using enum Metaspace::Prepend;
    std::string spelt = space.replace(text.text, form.replacement);
    const bool prepends = form.prepends == always || (form.prepends == first && text.is_first);
    if (prepends && !spelt.starts_with(form.replacement)) spelt.insert(0, form.replacement);
    words.push_back({std::move(spelt), text.is_first});
  }};
  if (optional_member<bool>(part, "split").value_or(true))
    steps.push_back(splitting(Pattern::literal(form.replacement), Behavior::with_next));
  return steps;
}

template <class... Steps>
Splitters in_turn(Steps... steps) {
  Splitters all;
  (all.push_back(std::move(steps)), ...);
  return all;
}

Splitters splitting_steps(const Json& part) {
  const std::string type = type_of(part);
  if (type == "ByteLevel") return byte_level_steps(part);
  if (type == "Metaspace") return metaspace_steps(part);
  if (type == "WhitespaceSplit") return in_turn(at_spaces());
  if (type == "Punctuation") return in_turn(at_punctuation(behavior_of(part)));
  if (type == "BertPreTokenizer") return in_turn(at_spaces(), at_punctuation(Behavior::isolated));
  if (type == "Split") {
    return in_turn(splitting(pattern_of(part), behavior_of(part),
                             optional_member<bool>(part, "invert").value_or(false)));
  }
  if (type == "Whitespace") {
    const std::string words = fmt::format(R"([{0}]+|[^{0}\s]+)", word_characters);
    return in_turn(splitting(Pattern::regex(words), Behavior::removed, true));
  }
  if (type == "Digits") {
    const bool isolates = part.at("individual_digits").get<bool>();
    return in_turn(splitting(Pattern::regex(R"(\p{N})"),
                             isolates ? Behavior::isolated : Behavior::contiguous));
  }
  if (type == "CharDelimiterSplit")
    return in_turn(
        splitting(Pattern::literal(part.at("delimiter").get<std::string>()), Behavior::removed));
  refuse_part("pre_tokenizer", part);
}

}  // namespace

Metaspace::Metaspace(const Json& part) : replacement(part.at("replacement").get<std::string>()) {
  const auto scheme = optional_member<std::string>(part, "prepend_scheme").value_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never")
    refuse(ErrorCode::unsupported, "the prepend_scheme \"{}\" is not supported", scheme);
  if (replacement.empty() || first_character(replacement).bytes != replacement)
    refuse(ErrorCode::invalid_model, "a Metaspace's replacement must be one character");
  const bool adds = optional_member<bool>(part, "add_prefix_space").value_or(true);
  prepends = !adds || scheme == "never" ? Prepend::never
             : scheme == "first"        ? Prepend::first
                                        : Prepend::always;
}

PreTokenizer read_pre_tokenizer(const Json& part) {
  Splitters steps;
  for (const Json* const each : steps_of(part, "pretokenizers"))
    std::ranges::move(splitting_steps(*each), std::back_inserter(steps));
  return [steps](Word text) {
    const std::size_t given = text.text.size();
    Words words;
    words.push_back(std::move(text));
    for (const Splitter& step : steps) {
      Words next;
      for (const Word& word : words) {
        if (!word.text.empty()) step(word, next);
      }
      words = std::move(next);
      std::size_t size = 0;
      for (const Word& word : words) size += word.text.size();
      check_growth(given, size);
    }
    std::erase_if(words, [](const Word& word) { return word.text.empty(); });
    return words;
  };
}

}  // namespace troupe::text
