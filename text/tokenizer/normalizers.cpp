#include "text/refuse.hpp"
#include "text/tokenizer/byte_level.hpp"
#include "text/tokenizer/steps.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

using Normalizers = std::vector<Normalizer>;

Normalizer replacing(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](
             std::string_view text) { return pattern.replace(text, replacement); };
}

Normalizer in_normal_form(bool is_compatible, bool is_composed) {
  return [=](std::string_view text) { return normal_form(text, is_compatible, is_composed); };
}

Normalizer spacing_ideographs() {
  const Pattern ideograph =
      Pattern::regex(R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF})"
                     R"(\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])");
  return [ideograph](std::string_view text) {
    std::string spaced;
    ideograph.scan(text, [&](std::string_view part, bool matches) {
      const std::string_view margin = matches ? " " : "";
      spaced.append(margin).append(part).append(margin);
    });
    return spaced;
  };
}

Normalizers bert_steps(const Json& part) {
  Normalizers steps;
  if (optional_member<bool>(part, "clean_text").value_or(true)) {
    steps.push_back(replacing(Pattern::regex(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}])"), ""));
    steps.push_back(replacing(Pattern::regex(R"(\s)"), " "));
  }
  if (optional_member<bool>(part, "handle_chinese_chars").value_or(true))
    steps.push_back(spacing_ideographs());
  const bool lowers = optional_member<bool>(part, "lowercase").value_or(true);
  if (optional_member<bool>(part, "strip_accents").value_or(lowers)) {
    steps.push_back(in_normal_form(false, false));
    steps.push_back(replacing(Pattern::regex(R"(\p{Mn})"), ""));
  }
  if (lowers) steps.emplace_back(lowercase);
  return steps;
}

Normalizers normalizing_steps(const Json& part) {
  const std::string type = type_of(part);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
    return {in_normal_form(type[2] == 'K', type.back() == 'C')};
  if (type == "BertNormalizer") return bert_steps(part);
  if (type == "Lowercase") return {lowercase};
  if (type == "ByteLevel") return {spell_bytes};
  if (type == "StripAccents") return {replacing(Pattern::regex(R"(\p{M})"), "")};
  if (type == "Replace")
    return {replacing(pattern_of(part), part.at("content").get<std::string>())};
  if (type == "Precompiled") {
    const auto map = optional_member<std::string>(part, "precompiled_charsmap").value_or("");
    return map.empty() ? Normalizers() : Normalizers{read_character_map(map)};
  }
  if (type == "Prepend") {
    return {[prefix = part.at("prepend").get<std::string>()](std::string_view text) {
      return text.empty() ? "" : prefix + std::string(text);
    }};
  }
  if (type == "Strip") {
    return {[left = part.at("strip_left").get<bool>(),
             right = part.at("strip_right").get<bool>()](std::string_view text) {
      if (left) text = strip_left(text);
      return std::string(right ? strip_right(text) : text);
    }};
  }
  if (type == "Nmt") {
    return {replacing(Pattern::regex(R"([\x01-\x08\x0B\x0E-\x1F\x7F\x8F\x9F])"), ""),
            replacing(Pattern::regex(R"([\t\n\f\r\x{1680}\x{200B}-\x{200F}\x{2028}\x{2029})"
                                     R"(\x{2581}\x{FEFF}\x{FFFD}])"),
                      " ")};
  }
  refuse_part("normalizer", part);
}

}  // namespace

Normalizer read_normalizer(const Json& part) {
  Normalizers steps;
  for (const Json* const each : steps_of(part, "normalizers"))
    std::ranges::move(normalizing_steps(*each), std::back_inserter(steps));
  return [steps](std::string_view given) {
    std::string text(given);
    for (const Normalizer& step : steps) {
      text = step(text);
      check_growth(given.size(), text.size());
    }
    return text;
  };
}

}  // namespace troupe::text
