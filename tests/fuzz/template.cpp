// A chat template, and then what it makes of some messages.

#include "tests/fuzz/harness.hpp"
#include "text/files.hpp"
#include "text/unicode.hpp"
#include "troupe/chat.hpp"

namespace troupe::fuzz {

void read(const std::filesystem::path& path) {
  const RenderedChat chat =
      ChatTemplate::parse(text::read_file(path), {{"bos_token", "<s>"}})
          .render({{"user", " Café <s>\n中"}, {"assistant", "", R"({"tool_calls": [{"id": 1}]})"}},
                  {.variables = R"({"tools": [{"function": {"a": [1.5, null, true]}}]})"});
  insist(text::valid_length(chat.text) == chat.text.size(), "a chat must be UTF-8");
  std::size_t done = 0;
  for (const TextRange& range : chat.untrusted) {
    insist(done <= range.start && range.start < range.end && range.end <= chat.text.size(),
           "its ranges must be in order, and inside it");
    done = range.end;
  }
}

}  // namespace troupe::fuzz
