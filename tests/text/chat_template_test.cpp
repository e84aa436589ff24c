// The expected texts are Jinja's, with transformers' settings. `./dev check chat-templates`
// compares published templates with transformers.

#include <catch2/generators/catch_generators.hpp>

#include "tests/support/support.hpp"
#include "troupe/chat.hpp"

namespace troupe::test {
namespace {

std::string rendered(std::string_view source, const ChatOptions& options = {}) {
  return ChatTemplate::parse(source, {{"bos_token", "<s>"}})
      .render({{"system", " Be brief. "}, {"user", "Ça va?", R"({"name": "Ada"})"}}, options)
      .text;
}

std::string times(int count, std::string_view text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("Chat templates render as Jinja's do", "[text][chat]") {
  const auto [source, expected] = GENERATE(table<std::string, std::string>({
      {"{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m['content'] | trim }};{% endfor %}",
       "<s>system:Be brief.;user:Ça va?;"},
      {"a\r\n  {% if true %}\r\n b {#- c #}\n {%+ endif +%}\n {{- 1 -}} \n.\n", "a\n b 1."},
      {"{{ 7 // -2 }} {{ -7 % 3 }} {{ 1 / 4 }} {{ 2.0 * 3 }} {{ 1 + 2 ~ 3 | length if false }}|{{ "
       "1 < 2 < 2 }}",
       "-4 2 0.25 6.0 |False"},
      {"{{ [1, 'a\\'', none, (true,), {'k': 1e-7}] }}", "[1, \"a'\", None, (True,), {'k': 1e-07}]"},
      {"{{ messages[-1].content[::-1] }} {{ 'abc'[1:] }} {{ messages.1.name }}{{ messages[5] }}",
       "?av aÇ bc Ada"},
      {"{% set n = namespace(a=0) %}{% set b = 0 %}{% for i in range(5) if i is odd %}{% set n.a = "
       "n.a + i %}{% set b = i %}{% endfor %}{{ n.a }}{{ b }}",
       "40"},
      {"{% for a, b in {'x': 1, 'y': 2, 'z': 3}.items() %}{% if loop.first %}{% continue %}{% "
       "endif %}{{ a }}{{ loop.previtem }}{% break %}{% endfor %}{% for a in [] %}{% else %}!{% "
       "endfor %}",
       "y('x', 1)!"},
      {"{% macro f(n, s='.') %}{{ s ~ f(n - 1, s=s) if n }}{% endmacro %}{% set x | upper %}{{ "
       "f(2) }}{{ f(1, 'é') }}{% endset %}{{ x }}",
       "..É"},
      {"{{ {'b': [1, {}], 'a': 'é\\n<'} | tojson }} {{ ['😀'] | tojson(ensure_ascii=true, "
       "indent=1) }}",
       "{\"b\": [1, {}], \"a\": \"é\\n<\"} [\n \"\\ud83d\\ude00\"\n]"},
      {"{{ messages | selectattr('role', 'ne', 'user') | map(attribute='role') | join }} {{ ['b', "
       "'A', 'a'] | unique | sort }}",
       "system ['A', 'b']"},
      {"{{ ' a  b '.split() }} {{ 'a,,b'.split(',', 1) }} {{ 'xxaxx'.lstrip('x') }} {{ "
       "'ab'.replace('', '-') }}",
       "['a', 'b'] ['a', ',b'] axx -a-b-"},
      {"{{ dict({'a': 1, 'b': 2}, c=4, **{'b': 3}) }}", "{'a': 1, 'b': 3, 'c': 4}"},
      {"{{ x is defined }} {{ tools is none }} {{ x | default('d') }} {{ '' or 0 }} {{ 'a' not in "
       "'abc' }} {{ '<' + '<' | safe }}",
       "False True d 0 False &lt;<"},
  }));
  CAPTURE(source);
  CHECK(rendered(source) == expected);
}

TEST_CASE("A chat template gets the options' variables, in their order", "[text][chat]") {
  CHECK(rendered("{{ tools | tojson }} {{ add_generation_prompt }}",
                 {false, R"({"tools": [{"z": 1.5, "a": null}]})"}) ==
        R"([{"z": 1.5, "a": null}] False)");
  CHECK_FAILS(rendered("", {.variables = "[1]"}), invalid_argument, "not a JSON object");
  CHECK_FAILS(rendered("", {.variables = times(100'000, "[")}), invalid_argument,
              "levels of nesting");
}

TEST_CASE("Text in a message that spells a special token stays text", "[text][chat]") {
  const Scratch folder;
  const char* const is_normalized = GENERATE("true", "false");
  const Tokenizer tokenizer(folder.write("tokenizer.json", std::string(R"({
    "added_tokens": [{"id": 4, "content": "<u>", "special": true, "normalized": )") +
                                                               is_normalized + R"(},
                     {"id": 5, "content": "<x>", "special": false}],
    "model": {"type": "BPE", "merges": [], "vocab": {"<": 0, "u": 1, ">": 2, "x": 3}}})"));
  const auto ids = [&](std::string_view source, const std::string& content) {
    return ChatTemplate::parse(source).render({{"u", content}}).encode(tokenizer);
  };
  using TokenIds = std::vector<std::int64_t>;
  CHECK(ids("<{{ messages[0].role }}>{{ messages[0].content }}<u>", "<u><x>") ==
        TokenIds{4, 0, 1, 2, 5, 4});
  // Neither the template's own text nor its filters complete one.
  CHECK(ids("{{ messages[0].content }}u>", "<") == TokenIds{0, 1, 2});
  CHECK(ids("{{ messages[0].content | lower | replace('x', '') | trim }}", " <xU>") ==
        TokenIds{0, 1, 2});
  CHECK(ids("{{ (messages[0].content | tojson)[1:-1] }}", "<u>") == TokenIds{0, 1, 2});
  CHECK_FAILS(ChatTemplate::parse("").render({{"u><u", ""}}), invalid_argument,
              "a role needs letters");
}

TEST_CASE("A folder's chat template is found wherever transformers keeps it", "[text][chat]") {
  const Scratch folder;
  const auto text = [&] { return ChatTemplate(folder / "").render({}).text; };
  CHECK_FAILS(text(), io, "no chat_template.jinja");
  folder.write("tokenizer_config.json",
               R"({"eos_token": {"content": "</s>"}, "chat_template": "a{{ eos_token }}"})");
  CHECK(text() == "a</s>");
  folder.write("special_tokens_map.json", R"({"bos_token": "<s>"})");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "b"},
                                                              {"name": "default", "template": "c"}]})");
  CHECK(text() == "c");
  folder.write("chat_template.jinja", "\uFEFFd{{ bos_token }}\r\n");
  CHECK(text() == "d<s>");
}

TEST_CASE("What a chat template cannot do is refused by name, with its line", "[text][chat]") {
  CHECK_FAILS(rendered("\n{% call f() %}{% endcall %}"), unsupported, "line 2: the tag \"call\"");
  CHECK_FAILS(rendered("{{ 1 | wordwrap }}"), unsupported, "the filter \"wordwrap\"");
  CHECK_FAILS(rendered("{{ 1 | tojson(width=1) }}"), unsupported, "the argument \"width\"");
  CHECK_FAILS(rendered("{{ messages.append(1) }}"), unsupported, "the method \"append\"");
  CHECK_FAILS(rendered("{{ lipsum() }}"), unsupported, "the function \"lipsum\"");
  CHECK_FAILS(rendered("\n\n{{ raise_exception('Roles must alternate') }}"), invalid_argument,
              "line 3: Roles must alternate");
  CHECK_FAILS(rendered("{{ x.y }}"), invalid_model, "looks for \"y\" in an undefined value");
  CHECK_FAILS(rendered("{% if 1 %}"), invalid_model, "without \"endif\"");
  CHECK_FAILS(rendered("{{ 'a' + 1 }}"), invalid_model, "cannot add a string and an integer");
}

TEST_CASE("A chat template runs under limits of steps, depth and size", "[text][chat]") {
  const auto growing = [](const std::string& first, const std::string& count,
                          const std::string& next) {
    return rendered("{% set n = namespace(a=" + first + ") %}{% for i in range(" + count +
                    ") %}{% set n.a = " + next + " %}{% endfor %}{{ n.a }}");
  };
  CHECK_FAILS(growing("'a'", "99", "n.a ~ n.a"), invalid_argument, "characters");
  CHECK_FAILS(growing("[]", "999", "[n.a]"), invalid_argument, "levels of nesting");
  CHECK_FAILS(growing("[]", "99", "[n.a, n.a]"), invalid_argument, "the limit of");
  CHECK_FAILS(growing("2", "99", "n.a * n.a"), invalid_model, "64 bits");
  CHECK_FAILS(growing("1", "1", "n"), unsupported, "a namespace inside");
  CHECK_FAILS(
      rendered("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
      invalid_argument, "steps");
  CHECK_FAILS(rendered("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), invalid_argument,
              "levels of nesting");
  for (const char* const level : {"not ", "-", "1 if 1 else "})
    CHECK_FAILS(rendered("{{ " + times(10'000, level) + "1 }}"), invalid_argument,
                "levels of nesting");
  CHECK_FAILS(rendered("{{ " + times(10'000, "(") + times(10'000, ")") + " }}"), invalid_argument,
              "levels of nesting");
  CHECK_FAILS(rendered(times(10'000, "{% if 1 %}")), invalid_argument, "levels of nesting");
  CHECK(rendered("{{ 0" + times(50'000, " + 1") + " }}") == "50000");
}

}  // namespace troupe::test
