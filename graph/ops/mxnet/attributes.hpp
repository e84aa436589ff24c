#pragma once

#include "graph/ir/inference.hpp"

namespace troupe::mxnet {

/// A node's attributes, which are text in any of MXNet's spellings. Each reader throws, with the
/// attribute's name, if that is malformed.
class Attributes {
 public:
  Attributes() = default;
  /// `declared` lists names, each with "=default" unless it is required. Throws `unsupported` if
  /// one that is given is not among them.
  Attributes(std::string_view declared, Parameters given);

  const Parameters& all() const { return values_; }
  const std::string& text(std::string_view key) const;
  /// Whether it is not "None".
  bool has(std::string_view key) const { return text(key) != "None"; }
  bool flag(std::string_view key) const;
  std::int64_t integer(std::string_view key) const;
  /// One from 1 to 65,536, which says how many nodes or values there are.
  std::size_t count(std::string_view key) const;
  double real(std::string_view key) const;
  float single(std::string_view key) const { return static_cast<float>(real(key)); }
  ir::Integers integers(std::string_view key) const;
  /// One for each of `axes`, which are all `usual` if it is empty.
  ir::Integers per_axis(std::string_view key, std::size_t axes, std::int64_t usual) const;
  std::vector<std::optional<std::int64_t>> optionals(std::string_view key) const;
  /// Its place among `choices`.
  std::size_t choice(std::string_view key, std::initializer_list<std::string_view> choices) const;
  DType dtype(std::string_view key) const;

 private:
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

  Parameters values_;
};

/// The parts of a text between its spaces.
std::vector<std::string_view> words_of(std::string_view text);

}  // namespace troupe::mxnet
