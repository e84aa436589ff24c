// Byte-pair encoding. A word starts as its characters, and neighbours merge in a learnt order.

#include <queue>

#include "text/refuse.hpp"
#include "text/tokenizer/models.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

class BytePairs {
 public:
  BytePairs(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(optional_member<std::string>(model, "unk_token")),
        prefix_(optional_member<std::string>(model, "continuing_subword_prefix").value_or("")),
        suffix_(optional_member<std::string>(model, "end_of_word_suffix").value_or("")),
        fuses_unknown_(optional_member<bool>(model, "fuse_unk").value_or(false)),
        falls_back_(optional_member<bool>(model, "byte_fallback").value_or(false)),
        tries_whole_word_(optional_member<bool>(model, "ignore_merges").value_or(false)) {
    if (optional_member<double>(model, "dropout").value_or(0) != 0)
      refuse(ErrorCode::unsupported, "the model's dropout is not supported");
    for (std::size_t rank = 0; const Json& merge : model.at("merges")) add_merge(merge, rank++);
  }

  void operator()(std::string_view word, Ids& ids) const {
    if (const auto whole = tries_whole_word_ ? vocabulary_.id_of(word) : std::nullopt)
      return ids.push_back(*whole);
    Ids tokens = characters_of(word);
    merge_all(tokens);
    std::ranges::remove_copy(tokens, std::back_inserter(ids), merged_away);
  }

 private:
  static constexpr std::int64_t merged_away = -1;

  using Pair = std::pair<std::int64_t, std::int64_t>;
  struct PairHash {
    std::size_t operator()(const Pair& pair) const {
      return static_cast<std::size_t>(pair.first) * 1'000'003 + pair.second;
    }
  };
  struct Merge {
    std::size_t rank;
    std::int64_t id;
  };

  /// It is a list of two tokens, or both with a space between them.
  void add_merge(const Json& merge, std::size_t rank) {
    std::string left = (merge.is_array() ? merge.at(0) : merge).get<std::string>();
    const std::size_t space = left.find(' ');
    if (!merge.is_array() && space == std::string::npos)
      refuse(ErrorCode::invalid_model, "the merge \"{}\" is not two tokens", left);
    const std::string right =
        merge.is_array() ? merge.at(1).get<std::string>() : left.substr(space + 1);
    if (!merge.is_array()) left.resize(space);
    const auto id = [&](const std::string& token) {
      return vocabulary_.required_id(token, "the merged token");
    };
    merges_[{id(left), id(right)}] = {
        rank, id(left + right.substr(std::min(prefix_.size(), right.size())))};
  }

  Ids characters_of(std::string_view word) const {
    Ids ids;
    // As in Hugging Face's, bytes that a later character falls back to come before this.
    bool owes_unknown = false;
    const auto pay = [&] {
      if (std::exchange(owes_unknown, false) && unknown_)
        ids.push_back(vocabulary_.required_id(*unknown_, "the unk_token"));
    };
    std::string token;
    for_each_character(word, [&](const Character& each) {
      token.assign(each.bytes.begin() != word.begin() ? prefix_ : "").append(each.bytes);
      if (each.bytes.end() == word.end()) token += suffix_;
      if (const std::optional<std::int64_t> id = vocabulary_.id_of(token)) {
        pay();
        ids.push_back(*id);
      } else if (!falls_back_ || !vocabulary_.spell_in_bytes(token, ids)) {
        if (!fuses_unknown_) pay();
        owes_unknown = true;
      }
    });
    pay();
    return ids;
  }

  /// Of the pairs with the lowest rank, the leftmost merges first.
  void merge_all(Ids& ids) const {
    const std::size_t end = ids.size();
    std::vector<std::size_t> next(end);
    std::vector<std::size_t> previous(end);
    const auto merge_at = [&](std::size_t left) -> const Merge* {
      if (left == end || next[left] == end) return nullptr;
      const auto found = merges_.find({ids[left], ids[next[left]]});
      return found != merges_.end() ? &found->second : nullptr;
    };
    using Candidate = std::pair<std::size_t, std::size_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto propose = [&](std::size_t left) {
      if (const Merge* const merge = merge_at(left)) candidates.emplace(merge->rank, left);
    };
    for (std::size_t at = 0; at < end; ++at) {
      next[at] = at + 1;
      previous[at] = at > 0 ? at - 1 : end;
      propose(at);
    }
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* const merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;
      ids[left] = merge->id;
      ids[next[left]] = merged_away;
      next[left] = next[next[left]];
      if (next[left] != end) previous[next[left]] = left;
      propose(previous[left]);
      propose(left);
    }
  }

  const Vocabulary& vocabulary_;
  std::optional<std::string> unknown_;
  std::string prefix_;
  std::string suffix_;
  bool fuses_unknown_;
  bool falls_back_;
  bool tries_whole_word_;
  std::unordered_map<Pair, Merge, PairHash> merges_;
};

}  // namespace

WordEncoder read_byte_pairs(const Json& model, const Vocabulary& vocabulary) {
  return BytePairs(model, vocabulary);
}

}  // namespace troupe::text
