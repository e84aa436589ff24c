#pragma once

#include "text/tokenizer/settings.hpp"
#include "text/tokenizer/vocabulary.hpp"
#include "troupe/tokenizer.hpp"

namespace troupe::text {

/// Makes a model's input of the tokens of one text or two. It cuts them short, puts the special
/// tokens around them and pads the whole, as a file's "truncation", "post_processor" and "padding"
/// say.
class Layout {
 public:
  explicit Layout(const Json& file);

  Encoding arrange(std::vector<Ids> texts, const EncodeOptions& options) const;

 private:
  /// One of the texts, or else some special tokens.
  struct Item {
    std::optional<std::size_t> text;
    Ids special;
    std::int64_t type_id;
  };
  using Template = std::vector<Item>;

  static Template read_template(const Json& items, const Json& special_tokens, std::size_t texts);
  void read_post_processor(const Json& part);
  void read_padding(const Json& part);
  void truncate(std::vector<Ids>& texts, std::size_t room) const;
  void pad(Encoding& encoding) const;

  Template single_{{0, {}, 0}};
  Template pair_{{0, {}, 0}, {1, {}, 1}};

  std::size_t max_length_;
  /// The only text that may be cut. Without one, the longer loses first.
  std::optional<std::size_t> cut_text_;
  bool cuts_left_;

  std::size_t padded_length_ = 0;
  std::size_t padded_multiple_ = 1;
  std::int64_t pad_id_ = 0;
  std::int64_t pad_type_id_ = 0;
  bool pads_left_ = false;
};

}  // namespace troupe::text
