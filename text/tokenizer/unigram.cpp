// A word becomes the tokens whose scores have the highest sum, by Viterbi's algorithm.

#include <charconv>
#include <cmath>
#include <ranges>

#include "text/refuse.hpp"
#include "text/tokenizer/models.hpp"
#include "text/tokenizer/trie.hpp"
#include "text/unicode.hpp"

namespace troupe::text {
namespace {

/// Hugging Face reads a number as its digits times a power of ten, which may be off in the last
/// bit. That decides between the same tokens in another order, as in a long row of dashes.
double as_hugging_face_reads(double score) {
  std::array<char, 32> text{};
  std::to_chars(text.begin(), text.end() - 1, std::abs(score), std::chars_format::scientific);
  std::uint64_t digits = 0;
  int exponent = 1;
  const char* next = text.data();
  for (; *next != 'e'; ++next) {
    if (*next == '.') continue;
    digits = 10 * digits + (*next - '0');
    --exponent;
  }
  exponent += std::stoi(next + 1);
  const double power = std::pow(10.0, std::abs(exponent));
  const auto whole = static_cast<double>(digits);
  return std::copysign(exponent < 0 ? whole / power : whole * power, score);
}

class Unigram {
 public:
  Unigram(const Json& model, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(optional_member<std::int64_t>(model, "unk_id").value_or(no_id)),
        falls_back_(optional_member<bool>(model, "byte_fallback").value_or(false)) {
    constexpr double unknown_penalty = 10;
    for (const Json& entry : model.at("vocab")) {
      tokens_.insert(entry.at(0).get<std::string>(), std::ssize(scores_));
      scores_.push_back(as_hugging_face_reads(entry.at(1).get<double>()));
      unknown_score_ = std::min(unknown_score_, scores_.back() - unknown_penalty);
    }
    if (unknown_ < no_id || unknown_ >= std::ssize(scores_))
      refuse(ErrorCode::invalid_model, "the unk_id {} is not in the vocabulary", unknown_);
  }

  void operator()(std::string_view word, Ids& ids) const {
    const std::vector<Path> best = best_paths(word);
    std::vector<std::string_view> pieces;
    for (std::size_t end = word.size(); end > 0;) {
      std::size_t start = best[end].start;
      // A run of unknown characters is one token.
      while (best[end].id == unknown_ && start > 0 && best[start].id == unknown_)
        start = best[start].start;
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    for (const std::string_view piece : std::views::reverse(pieces)) {
      if (const std::optional<std::int64_t> id = vocabulary_.id_of(piece)) {
        ids.push_back(*id);
      } else if (!falls_back_ || !vocabulary_.spell_in_bytes(piece, ids)) {
        if (unknown_ == no_id)
          refuse(ErrorCode::invalid_argument, "the model has no token for \"{}\", and no unk_id",
                 piece);
        ids.push_back(unknown_);
      }
    }
  }

 private:
  static constexpr std::int64_t no_id = -1;

  /// The best way to reach a position, by its last token.
  struct Path {
    bool is_found = false;
    double score = 0;
    std::size_t start = 0;
    std::int64_t id = no_id;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for_each_character(word, [&](const Character& each) {
      const std::size_t start = each.bytes.begin() - word.begin();
      const auto offer = [&](std::size_t length, std::int64_t id, double own) {
        const double score = own + best[start].score;
        if (Path& known = best[start + length]; !known.is_found || score > known.score)
          known = {true, score, start, id};
      };
      bool is_known = false;
      tokens_.for_each_prefix(word.substr(start), [&](std::size_t length, std::int64_t id) {
        offer(length, id, scores_[id]);
        is_known |= length == each.bytes.size();
      });
      if (!is_known) offer(each.bytes.size(), unknown_, unknown_score_);
    });
    return best;
  }

  const Vocabulary& vocabulary_;
  std::int64_t unknown_;
  bool falls_back_;
  Trie tokens_;
  std::vector<double> scores_;
  double unknown_score_ = std::numeric_limits<double>::infinity();
};

}  // namespace

WordEncoder read_unigram(const Json& model, const Vocabulary& vocabulary) {
  return Unigram(model, vocabulary);
}

}  // namespace troupe::text
