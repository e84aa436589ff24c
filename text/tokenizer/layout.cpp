#include "text/tokenizer/layout.hpp"

#include "text/refuse.hpp"

namespace troupe::text {
namespace {

bool is_leftward(const Json& part) { return member(part, "direction") == "Left"; }

}  // namespace

Layout::Layout(const Json& file) {
  bool has_template = false;
  for (const Json* const part : steps_of(member(file, "post_processor"), "processors")) {
    // That one changes only the offsets of tokens.
    if (type_of(*part) == "ByteLevel") continue;
    if (std::exchange(has_template, true))
      refuse(ErrorCode::unsupported, "two post_processors that add tokens are not supported");
    read_post_processor(*part);
  }
  const Json& truncation = member(file, "truncation");
  max_length_ =
      optional_member<std::size_t>(truncation, "max_length").value_or(EncodeOptions::unlimited);
  if (member(truncation, "strategy") == "OnlyFirst") cut_text_ = 0;
  if (member(truncation, "strategy") == "OnlySecond") cut_text_ = 1;
  cuts_left_ = is_leftward(truncation);
  if (const Json& padding = member(file, "padding"); !padding.is_null()) read_padding(padding);
}

Layout::Template Layout::read_template(const Json& items, const Json& special_tokens,
                                       std::size_t texts) {
  constexpr std::size_t most_items = 64;
  if (items.size() > most_items)
    refuse(ErrorCode::unsupported, "a template has {} items, and the limit is {}", items.size(),
           most_items);
  Template read;
  for (const Json& item : items) {
    const bool is_text = item.contains("Sequence");
    const Json& inner = item.at(is_text ? "Sequence" : "SpecialToken");
    const auto name = inner.at("id").get<std::string>();
    const auto type_id = inner.at("type_id").get<std::int64_t>();
    if (!is_text) {
      read.push_back({std::nullopt, special_tokens.at(name).at("ids").get<Ids>(), type_id});
    } else if (name == "A" || (name == "B" && texts == 2)) {
      read.push_back({name == "A" ? 0 : 1, {}, type_id});
    } else {
      refuse(ErrorCode::invalid_model, "a template for {} texts names the text \"{}\"", texts,
             name);
    }
  }
  return read;
}

void Layout::read_post_processor(const Json& part) {
  const std::string type = type_of(part);
  if (type == "TemplateProcessing") {
    single_ = read_template(part.at("single"), part.at("special_tokens"), 1);
    pair_ = read_template(part.at("pair"), part.at("special_tokens"), 2);
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") refuse_part("post_processor", part);
  const auto token = [&](const char* role, std::int64_t type_id) {
    return Item{std::nullopt, {part.at(role).at(1).get<std::int64_t>()}, type_id};
  };
  pair_ = single_ = {token("cls", 0), {0, {}, 0}, token("sep", 0)};
  const Template second = type == "BertProcessing"
                              ? Template{{1, {}, 1}, token("sep", 1)}
                              : Template{token("sep", 0), {1, {}, 0}, token("sep", 0)};
  pair_.insert(pair_.end(), second.begin(), second.end());
}

void Layout::read_padding(const Json& part) {
  constexpr std::size_t most_padding = 1 << 20;
  padded_length_ = optional_member<std::size_t>(part.at("strategy"), "Fixed").value_or(0);
  padded_multiple_ = std::max<std::size_t>(
      optional_member<std::size_t>(part, "pad_to_multiple_of").value_or(1), 1);
  if (const std::size_t length = std::max(padded_length_, padded_multiple_); length > most_padding)
    refuse(ErrorCode::unsupported, "it pads to {} tokens, and the limit is {}", length,
           most_padding);
  pad_id_ = part.at("pad_id").get<std::int64_t>();
  pad_type_id_ = part.at("pad_type_id").get<std::int64_t>();
  pads_left_ = is_leftward(part);
}

Encoding Layout::arrange(std::vector<Ids> texts, const EncodeOptions& options) const {
  const Template& items = texts.size() == 1 ? single_ : pair_;
  std::size_t added = 0;
  for (const Item& item : items) added += options.add_special_tokens ? item.special.size() : 0;
  const std::size_t limit = options.max_length.value_or(max_length_);
  if (limit < added) {
    refuse(ErrorCode::invalid_argument, "max_length is {}, but the special tokens alone are {}",
           limit, added);
  }
  truncate(texts, limit - added);

  Encoding encoding;
  for (const Item& item : items) {
    if (!item.text && !options.add_special_tokens) continue;
    const Ids& ids = item.text ? texts[*item.text] : item.special;
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.type_ids.resize(encoding.ids.size(), item.type_id);
  }
  encoding.attention_mask.resize(encoding.ids.size(), 1);
  if (options.pad) pad(encoding);
  return encoding;
}

void Layout::truncate(std::vector<Ids>& texts, std::size_t room) const {
  std::array kept{texts[0].size(), texts.size() == 2 ? texts[1].size() : 0};
  if (kept[0] + kept[1] <= room) return;
  if (cut_text_ && room > 0) {
    const std::size_t other = kept[1 - *cut_text_];
    if (other >= room) {
      refuse(ErrorCode::invalid_argument,
             "there is room for {} tokens, and the text that may not be cut has {}", room, other);
    }
    kept[*cut_text_] = room - other;
  } else {
    const std::size_t shorter = kept[0] > kept[1] ? 1 : 0;
    kept[shorter] = std::min(kept[shorter], room / 2);
    kept[1 - shorter] = room - kept[shorter];
  }
  for (std::size_t index = 0; index < texts.size(); ++index) {
    Ids& ids = texts[index];
    if (cuts_left_) ids.erase(ids.begin(), ids.end() - static_cast<std::ptrdiff_t>(kept[index]));
    ids.resize(kept[index]);
  }
}

void Layout::pad(Encoding& encoding) const {
  const std::size_t length = encoding.ids.size();
  const std::size_t least = padded_length_ > 0 ? padded_length_ : length;
  const std::size_t padded = (least + padded_multiple_ - 1) / padded_multiple_ * padded_multiple_;
  if (padded <= length) return;
  const auto fill = [&](Ids& list, std::int64_t value) {
    list.insert(pads_left_ ? list.begin() : list.end(), padded - length, value);
  };
  fill(encoding.ids, pad_id_);
  fill(encoding.type_ids, pad_type_id_);
  fill(encoding.attention_mask, 0);
}

}  // namespace troupe::text
