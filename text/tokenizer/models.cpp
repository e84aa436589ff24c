#include "text/tokenizer/models.hpp"

#include "text/tokenizer/trie.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

/// Takes the longest token that fits, again and again. If none does, the whole word is unknown.
class WordPiece {
 public:
  WordPiece(const Json& model, const Vocabulary& vocabulary)
      : unknown_(vocabulary.required_id(model.at("unk_token").get<std::string>(), "the unk_token")),
        longest_word_(model.at("max_input_chars_per_word").get<std::size_t>()) {
    const auto prefix = model.at("continuing_subword_prefix").get<std::string>();
    for (const auto& [token, id] : model.at("vocab").items()) {
      starts_.insert(token, id.get<std::int64_t>());
      if (token.starts_with(prefix))
        continuations_.insert(token.substr(prefix.size()), id.get<std::int64_t>());
    }
  }

  void operator()(std::string_view word, Ids& ids) const {
    const std::size_t before = ids.size();
    std::size_t characters = 0;
    for_each_character(word, [&](const Character& /*each*/) { ++characters; });
    for (const Trie* tokens = &starts_; !word.empty(); tokens = &continuations_) {
      const auto [length, id] = tokens->longest_prefix(word);
      if (length == 0 || characters > longest_word_) {
        ids.resize(before);
        return ids.push_back(unknown_);
      }
      ids.push_back(id);
      word.remove_prefix(length);
    }
  }

 private:
  std::int64_t unknown_;
  std::size_t longest_word_;
  Trie starts_;
  Trie continuations_;
};

/// Files from before 2021 do not name it.
std::string type_of_model(const Json& model) {
  if (model.contains("type")) return type_of(model);
  if (model.contains("merges")) return "BPE";
  if (model.at("vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

}  // namespace

WordEncoder read_model(const Json& model, Vocabulary& vocabulary) {
  const std::string type = type_of_model(model);
  if (type == "Unigram") {
    for (std::int64_t id = 0; const Json& entry : model.at("vocab"))
      vocabulary.add(entry.at(0).get<std::string>(), id++);
    return read_unigram(model, vocabulary);
  }
  if (type != "BPE" && type != "WordPiece" && type != "WordLevel") refuse_part("model", model);
  for (const auto& [token, id] : model.at("vocab").items())
    vocabulary.add(token, id.get<std::int64_t>());
  if (type == "BPE") return read_byte_pairs(model, vocabulary);
  if (type == "WordPiece") return WordPiece(model, vocabulary);
  return [&vocabulary, unknown = model.at("unk_token").get<std::string>()](std::string_view word,
                                                                           Ids& ids) {
    const std::optional<std::int64_t> id = vocabulary.id_of(word);
    ids.push_back(id ? *id : vocabulary.required_id(unknown, "the unk_token"));
  };
}

}  // namespace troupe::text
