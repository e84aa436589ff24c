#include "text/jinja/printing.hpp"

#include <utf8proc.h>

#include <cmath>

namespace troupe::jinja {
namespace {

std::string digits_of(const Value& number) {
  if (number.is(Value::integer)) return std::to_string(number.as_integer());
  const std::string digits = fmt::format("{}", number.as_real());
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

/// Writes a value as Python's `repr` does, or with a style as JSON.
class Printer {
 public:
  explicit Printer(const JsonStyle* json) : json_(json) {}

  Text operator()(const Value& value) && {
    print(value, 0);
    return std::move(out_);
  }

 private:
  void put(std::string_view bytes, bool is_marked = false) {
    append(out_, from_utf8(bytes, is_marked));
  }

  void print(const Value& value, std::size_t level) {
    const bool is_json = json_ != nullptr;
    if (value.is(Value::text)) return quote(value.as_text());
    if (value.is(Value::list, Value::tuple, Value::mapping)) return enclose(value, level);
    if (value.is(Value::none)) return put(is_json ? "null" : "None");
    if (value.is(Value::boolean))
      return put(value.is_true() ? (is_json ? "true" : "True") : (is_json ? "false" : "False"));
    if (value.is_number()) return put(digits_of(value));
    if (is_json || !value.is(Value::undefined)) fault("it cannot write {}", value.description());
    put("Undefined");
  }

  void enclose(const Value& value, std::size_t level) {
    const bool is_mapping = value.is(Value::mapping);
    const bool is_round = value.is(Value::tuple) && json_ == nullptr;
    List items = is_mapping ? pairs_of(value) : value.items();
    if (is_mapping && json_ != nullptr && json_->sorts_keys)
      items = sorted_by(items, std::identity());
    put(is_mapping ? "{" : is_round ? "(" : "[");
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, json_ != nullptr ? json_->after_item : U", ");
      start_line(level + 1);
      if (is_mapping) print_key(item.items()[0]);
      print(is_mapping ? item.items()[1] : item, level + 1);
    }
    if (is_round && items.size() == 1) put(",");
    if (!items.empty()) start_line(level);
    put(is_mapping ? "}" : is_round ? ")" : "]");
  }

  void print_key(const Value& key) {
    json_ == nullptr || key.is(Value::text) ? print(key, 0) : quote(Printer(json_)(key));
    append(out_, json_ != nullptr ? json_->after_key : U": ");
  }

  void start_line(std::size_t level) {
    if (json_ == nullptr || !json_->indent) return;
    put("\n");
    for (; level > 0; --level) append(out_, *json_->indent);
  }

  void quote(TextView text) {
    const bool prefers_double = text.find(U'\'') != Text::npos && text.find(U'"') == Text::npos;
    const char32_t sign = json_ != nullptr || prefers_double ? U'"' : U'\'';
    Budget::spend_on_characters(text.size());
    out_ += sign;
    for (const char32_t character : text) {
      const std::string escape = escape_for(unmarked(character), sign);
      if (escape.empty()) out_ += character;
      if (!escape.empty()) put(escape, (character & mark) != 0);
    }
    out_ += sign;
  }

  /// Empty if it needs none.
  std::string escape_for(std::uint32_t code, char32_t sign) const {
    if (code == sign || code == '\\') return {'\\', static_cast<char>(code)};
    if (code >= ' ' && code <= '~') return "";
    const std::u32string_view named = json_ != nullptr ? U"\t\n\r\b\f" : U"\t\n\r";
    if (const std::size_t place = named.find(code); place != Text::npos)
      return {'\\', "tnrbf"[place]};
    if (json_ == nullptr) {
      const utf8proc_category_t category = utf8proc_category(static_cast<int>(code));
      if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) return "";
      if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
      if (code > 0xFFFF) return fmt::format("\\U{:08x}", code);
    } else if (code >= ' ' && !json_->only_ascii) {
      return "";
    }
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  }

  const JsonStyle* json_;
  Text out_;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is(Value::undefined)) return {};
  if (!value.is(Value::text)) return Printer(nullptr)(value);
  Budget::spend_on_characters(value.length());
  return value.as_text();
}

Text to_json(const Value& value, const JsonStyle& style) { return Printer(&style)(value); }

List pairs_of(const Value& mapping) {
  if (!mapping.is(Value::mapping)) mapping.refuse_as("a mapping");
  List pairs;
  for (const Value& key : mapping.keys())
    pairs.emplace_back(List{key, mapping.items()[pairs.size()]}, Value::tuple);
  return pairs;
}

}  // namespace troupe::jinja
