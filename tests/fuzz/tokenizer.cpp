// A tokenizer.json, and then what it makes of some text.

#include "troupe/tokenizer.hpp"

#include "tests/fuzz/harness.hpp"
#include "text/unicode.hpp"

namespace troupe::fuzz {

void read(const std::filesystem::path& path) {
  const Tokenizer tokenizer(path);
  const Encoding encoding =
      tokenizer.encode_pair(" ab  Café's <s>\n中 12,\u0301", "a\u200db", {.pad = false});
  Detokenizer stream(tokenizer);
  for (const std::int64_t id : encoding.ids) {
    const std::string part = stream.push(id);
    insist(text::valid_length(part) == part.size(), "a stream must give whole characters");
  }
  tokenizer.decode(encoding.ids);
}

}  // namespace troupe::fuzz
