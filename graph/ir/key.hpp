#pragma once

#include <span>
#include <string>
#include <type_traits>

#include "graph/ir/op_def.hpp"

namespace troupe::ir {

/// Builds a string that is equal for two things exactly when they are interchangeable.
class Key {
 public:
  template <class T>
    requires std::is_scalar_v<T>
  void add(T scalar) {
    text_.append(reinterpret_cast<const char*>(&scalar), sizeof(T));
  }
  template <class T>
  void add(const std::vector<T>& list) {
    add_bytes(std::as_bytes(std::span(list)));
  }
  void add(std::monostate /*unset*/) {}
  void add(const std::string& text) { add(std::string_view(text)); }
  void add(std::string_view text) { add_bytes(std::as_bytes(std::span(text))); }
  void add(const Type& type);
  void add(const Tensor& tensor);
  /// Not for one that has bodies or is local, since its attributes do not say all.
  void add(const Op& op);

  const std::string& text() const { return text_; }
  void clear() { text_.clear(); }

 private:
  void add_bytes(std::span<const std::byte> bytes);

  std::string text_;
};

}  // namespace troupe::ir
