// The expected ids follow by hand from each small file. `./dev check tokenizers` compares published
// tokenisers with Hugging Face's.

#include "troupe/tokenizer.hpp"

#include <fmt/format.h>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Ids = std::vector<std::int64_t>;

Tokenizer tokenizer_from(const std::string& members) {
  const Scratch folder;
  return Tokenizer(
      folder.write("model/tokenizer.json", "\uFEFF{" + members + "}\r\n").parent_path());
}

std::string byte_level() {
  return R"(
  "added_tokens": [{"id": 8, "content": "<end>", "special": true}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "merges": ["b b", ["a", "b"], "Ġ a"],
            "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "bb": 4, "Ġa": 5, "Ã": 6, "©": 7}})";
}

std::string word_piece() {
  return R"(
  "added_tokens": [{"id": 1, "content": "[CLS]", "special": true},
                   {"id": 2, "content": "[SEP]", "special": true}],
  "normalizer": {"type": "BertNormalizer"},
  "pre_tokenizer": {"type": "BertPreTokenizer"},
  "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
  "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
  "model": {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9,
            "vocab": {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "cafe": 3, "un": 4, "##able": 5,
                      "##a": 6, "!": 7, "中": 8, "a\ud834\udd65\ud834\udd6d": 9}})";
}

std::string unigram() {
  return R"(
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Metaspace", "replacement": "▁"},
                                               {"type": "ByteFallback"}]},
  "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": true,
            "vocab": [["?", 0], ["▁", -1], ["▁ab", -4], ["▁a", -2], ["bc", -2], ["c", -1],
                      ["<0xC3>", 0], ["<0xA9>", 0]]})";
}

std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace

TEST_CASE("Byte pairs merge by rank, within words", "[text]") {
  const Tokenizer tokenizer = tokenizer_from(byte_level());
  CHECK(tokenizer.encode("abb ab  a").ids == Ids{0, 4, 2, 3, 2, 5});
  CHECK(tokenizer.encode("bbbé<end>a").ids == Ids{4, 1, 6, 7, 8, 0});
  CHECK(tokenizer.encode("").ids.empty());
  CHECK(tokenizer.decode(Ids{5, 6, 7, 8, 99}) == " aé");
  CHECK(tokenizer.decode(Ids{6, 8}, {.skip_special_tokens = false}) == "\uFFFD<end>");
  CHECK(tokenizer.id_of("Ġa") == 5);
  CHECK(tokenizer.token_of(8) == "<end>");
  CHECK_FALSE(tokenizer.id_of("c"));
  CHECK_FAILS(tokenizer.encode("a\xFF"), invalid_argument, "not valid UTF-8, at byte 1");
}

TEST_CASE("WordPiece folds case and accents, splits punctuation and takes the longest pieces",
          "[text]") {
  const Tokenizer tokenizer = tokenizer_from(word_piece());
  CHECK(tokenizer.encode("  CAFÉ!unable\t中中").ids == Ids{1, 3, 7, 4, 5, 8, 8, 2});
  CHECK(tokenizer.encode("unablex una unaaaaaaaa").ids == Ids{1, 0, 4, 6, 0, 2});
  CHECK(tokenizer.encode("un[SEP]", {.add_special_tokens = false}).ids == Ids{4, 2});
  CHECK(tokenizer.encode("un[SEP]", {.split_special_tokens = true}).ids == Ids{1, 4, 0, 0, 0, 2});
  CHECK(tokenizer.decode(Ids{1, 3, 7, 4, 5, 2}) == "cafe! unable");
}

TEST_CASE("A pair loses tokens from its longer text first, and is padded as its file says",
          "[text]") {
  const Tokenizer tokenizer = tokenizer_from(word_piece() + R"(, "truncation": {"max_length": 8},
    "padding": {"strategy": {"Fixed": 9}, "pad_id": 0, "pad_type_id": 0})");
  const Encoding pair = tokenizer.encode_pair("un un", "! ! ! ! !");
  CHECK(pair.ids == Ids{1, 4, 4, 2, 7, 7, 7, 2, 0});
  CHECK(pair.type_ids == Ids{0, 0, 0, 0, 1, 1, 1, 1, 0});
  CHECK(pair.attention_mask == Ids{1, 1, 1, 1, 1, 1, 1, 1, 0});
  CHECK(tokenizer.encode("! ! !", {.max_length = 4, .pad = false}).ids == Ids{1, 7, 7, 2});
  CHECK(tokenizer.encode(repeated("!", 20), {.max_length = EncodeOptions::unlimited}).ids.size() ==
        22);
  CHECK_FAILS(tokenizer.encode("", {.max_length = 1}), invalid_argument,
              "special tokens alone are 2");
}

TEST_CASE("Unigram takes the best sum of scores, and falls back on bytes", "[text]") {
  const Tokenizer tokenizer = tokenizer_from(unigram());
  CHECK(tokenizer.encode("abc ab").ids == Ids{3, 4, 2});
  CHECK(tokenizer.encode("é xyc").ids == Ids{1, 6, 7, 1, 0, 5});
  CHECK(tokenizer.decode(Ids{3, 4, 1, 6, 7}) == "abc é");
}

TEST_CASE("A stream of tokens gives whole characters, and the spaces between words", "[text]") {
  const Tokenizer tokenizer = tokenizer_from(unigram());
  Detokenizer stream(tokenizer);
  Strings texts;
  for (const std::int64_t id : {3, 2, 6, 7, 6, 7, 6, 5, 6}) texts.push_back(stream.push(id));
  CHECK(texts == Strings{"a", " ab", "", "é", "", "é", "", "\uFFFDc", ""});
  CHECK(stream.flush() == "\uFFFD");
  CHECK(stream.flush().empty());
  CHECK(Detokenizer(tokenizer, {}, Ids{3}).push(2) == " ab");
}

TEST_CASE("Long runs take a tokeniser no more than linear time", "[text]") {
  // In quadratic time, each of these would take many minutes.
  const std::string stem = "\U0001D165";
  const std::string dot = "\U0001D16D";
  CHECK(tokenizer_from(word_piece())
            .encode("a" + dot + repeated("\u0301\u0316", 500'000) + stem)
            .ids == Ids{1, 9, 2});
  const Tokenizer pairs = tokenizer_from(byte_level());
  CHECK(pairs.encode(repeated("b", 1'000'000)).ids == Ids(500'000, 4));
  CHECK(pairs.encode(repeated(" ", 1'000'000)).ids == Ids(1'000'000, 2));
  CHECK(tokenizer_from(unigram()).encode(repeated("x", 1'000'000)).ids == Ids{1, 0});
  Detokenizer stream(pairs);
  std::size_t bytes = 0;
  for (int count = 0; count < 10'000; ++count) bytes += stream.push(6).size();
  CHECK(bytes + stream.flush().size() == 30'000);
}

TEST_CASE("troupe tokenize prints the ids of standard input", "[text]") {
  const Scratch folder;
  const std::string file = folder.write("tokenizer.json", "{" + word_piece() + "}");
  const Finished done = troupe_command({"tokenize", file}, "Unable!\n");
  CHECK(done.status == 0);
  CHECK(done.out == "1 4 5 7 2\n");
  const Finished refused = troupe_command({"tokenize", file}, "caf\xE9");
  CHECK(refused.status == 1);
  CHECK(refused.err == "error: the text is not valid UTF-8, at byte 3\n");
}

TEST_CASE("A tokeniser's file is refused with the name of what is wrong", "[text]") {
  for (const char* const kind :
       {"normalizer", "pre_tokenizer", "post_processor", "decoder", "model"}) {
    CHECK_FAILS(tokenizer_from(fmt::format(R"({}, "{}": {{"type": "Novel"}})", byte_level(), kind)),
                unsupported,
                fmt::format(R"(tokenizer.json: the {} "Novel" is not supported)", kind));
  }
  CHECK_FAILS(Tokenizer("missing.json"), io, "missing.json: No such file");
  CHECK_FAILS(tokenizer_from(R"("a": 0)"), invalid_model, "'model' not found");
  CHECK_FAILS(tokenizer_from("<html>"), invalid_model, "is not a tokenizer.json");
  CHECK_FAILS(tokenizer_from(R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})"), invalid_model,
              R"(the merged token "aa" is not in the vocabulary)");
  CHECK_FAILS(tokenizer_from(
                  byte_level() +
                  R"(, "normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"})"),
              invalid_model, "precompiled_charsmap is damaged");
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"},)";
  const Tokenizer swelling =
      tokenizer_from(byte_level() + R"(, "normalizer": {"type": "Sequence", "normalizers": [)" +
                     repeated(doubling, 60) + "null]}");
  CHECK_FAILS(swelling.encode("a"), unsupported, "times as long");
}

}  // namespace troupe::test
