#include "text/tokenizer/settings.hpp"

#include "text/refuse.hpp"

namespace troupe::text {

std::vector<const Json*> steps_of(const Json& part, std::string_view key) {
  // Each step passes over the text, and may lengthen it.
  constexpr std::size_t most_steps = 64;
  std::vector<const Json*> steps;
  for (std::vector<const Json*> open{&part}; !open.empty();) {
    const Json& next = *open.back();
    open.pop_back();
    if (next.is_null()) continue;
    if (type_of(next) != "Sequence") {
      steps.push_back(&next);
      continue;
    }
    const Json& inner = next.at(key);
    for (auto each = inner.rbegin(); each != inner.rend(); ++each) open.push_back(&*each);
  }
  if (steps.size() > most_steps)
    refuse(ErrorCode::unsupported, "it has {} {}, and the limit is {}", steps.size(), key,
           most_steps);
  return steps;
}

std::string type_of(const Json& part) { return part.at("type").get<std::string>(); }

void refuse_part(std::string_view kind, const Json& part) {
  refuse(ErrorCode::unsupported, "the {} \"{}\" is not supported", kind, type_of(part));
}

Pattern pattern_of(const Json& part) {
  const Json& pattern = part.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(pattern.at("Regex").get<std::string>())
                                   : Pattern::literal(pattern.at("String").get<std::string>());
}

}  // namespace troupe::text
