#pragma once

#include "actors/imperative/version.hpp"
#include "actors/model/runtime_core.hpp"
#include "support/fail.hpp"
#include "troupe/array.hpp"

namespace troupe {

/// What an `Array` is a handle to. The dispatcher's mutex guards its version and its shape.
struct Array::Cell {
  const std::shared_ptr<actors::RuntimeCore> runtime;
  const Device device;
  /// Its shape may be open until the version is ready.
  Type type;
  /// Null for an array of a body of control flow, which has a symbol instead.
  actors::VersionPtr version{};
  Symbol symbol{};
  const bool is_symbolic = static_cast<bool>(symbol);
};

struct ArrayAccess {
  static Array::Cell& cell(const Array& array) {
    require(array.cell_ != nullptr, "the array is null");
    return *array.cell_;
  }

  template <class... Members>
  static Array make(Members&&... members) {
    Array array;
    array.cell_ = std::make_shared<Array::Cell>(std::forward<Members>(members)...);
    return array;
  }

  static const std::shared_ptr<Array::Cell>& handle(const Array& array) { return array.cell_; }

  static bool same(const Array& a, const Array& b) { return a.cell_ == b.cell_; }
};

namespace actors {
Array make_array(const std::shared_ptr<RuntimeCore>& runtime, const Tensor& value, Device device);
}

}  // namespace troupe
