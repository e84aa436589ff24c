#pragma once

// Attributes as text, the way MXNet writes them. `Operator` and MXNet's files share this grammar.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/op_def.hpp"

namespace troupe::ir {

/// Reads the text of one attribute. Each reader throws, with the attribute's name and what it
/// `expected`, if the text is not of its kind.
///
///     boolean   True, false or 1, in any letter case
///     number    64, +0.9 or 2e-05; an integer may end in L, as Python 2 wrote it
///     list      (3, 3), [3,3] or (3,); a bare 3 is a list of one, and None is an empty one
class AttributeText {
 public:
  AttributeText(std::string_view name, std::string_view text, std::string expected);

  /// Without the spaces around it.
  std::string_view text() const { return text_; }
  bool is_none() const { return text_ == "None"; }
  bool flag() const;
  /// `T` is an integer of 32 or 64 bits, `float` or `double`. A list of one will do.
  template <class T>
  T number() const {
    const std::vector<T> list = numbers<T>();
    if (list.size() != 1) refuse();
    return list.front();
  }
  template <class T>
  std::vector<T> numbers() const {
    std::vector<T> list;
    for (const std::optional<T>& item : optionals<T>()) {
      if (!item) refuse();
      list.push_back(*item);
    }
    return list;
  }
  /// A list in which None may stand for a number.
  template <class T>
  std::vector<std::optional<T>> optionals() const;
  /// Only commas part these, so they may hold spaces and brackets.
  std::vector<std::string_view> strings() const;

  [[noreturn]] void refuse(std::string_view fault = "") const;

 private:
  std::string_view name_;
  std::string_view text_;
  std::string expected_;
};

/// The parts of a text between any of the `separators`. None is empty.
std::vector<std::string_view> words_of(std::string_view text, std::string_view separators = " ");

std::string to_text(const AttributeValue& value);
std::string to_text(const Op& op, const Attribute& attribute);
/// Throws, saying what is accepted, unless `text` is a value of the attribute's kind.
AttributeValue from_text(const Attribute& attribute, std::string_view text);

/// Such as "a list of integers".
std::string kind_text(const Attribute& attribute);

/// Whether a name is like "__lr_mult__", which is a note on a node and no attribute of its
/// operator.
inline bool is_annotation(std::string_view name) {
  return name.size() > 4 && name.starts_with("__") && name.ends_with("__");
}

/// All of an operator's attributes, with the parameters of a custom one and any annotations.
Parameters attributes_of(const Op& op);
/// Such as "axis=1, keepdims=0". What is long is cut short.
std::string summary_of(const Parameters& attributes);

}  // namespace troupe::ir
