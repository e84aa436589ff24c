#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "troupe/device.hpp"
#include "troupe/dtype.hpp"
#include "troupe/shape.hpp"

namespace troupe {

/// A handle to an array of elements. Copying the handle shares the elements, and nobody sees
/// them change: `edit` first takes a private copy if anyone else holds them.
///
///     Tensor ids = Tensor::of<std::int64_t>({1, 3}, {101, 7592, 102});
///     for (std::int64_t id : ids.values<std::int64_t>()) std::cout << id << '\n';
class Tensor {
 public:
  /// A null handle. It converts to false, and throws when it is read.
  Tensor() noexcept = default;

  /// A tensor whose elements are yet to be written, through `edit`.
  static Tensor uninitialized(DType dtype, const Shape& shape);
  static Tensor zeros(DType dtype, const Shape& shape);

  /// A tensor with a copy of `values`, given in row-major order.
  template <Element T, class Range = std::initializer_list<T>>
  static Tensor of(const Shape& shape, const Range& values) {
    static_assert(!std::is_integral_v<T> ||
                      !std::is_floating_point_v<std::remove_cvref_t<decltype(*std::begin(values))>>,
                  "make a tensor of floats, and cast it");
    Tensor tensor = sized_for(dtype_of<T>, shape, std::size(values));
    std::copy(std::begin(values), std::end(values), tensor.edit<T>().begin());
    return tensor;
  }

  template <Element T>
  static Tensor scalar(T value) {
    return of<T>({}, {std::move(value)});
  }

  /// A tensor over the application's own row-major memory, without a copy. Troupe never writes to
  /// it, and no output points into it. It must stay unchanged until every request that was given
  /// it has ended. `owner`, if there is one, is released when Troupe has let go of the memory.
  template <Element T>
  static Tensor wrap(const Shape& shape, const T* values, std::shared_ptr<const void> owner = {}) {
    return wrap(dtype_of<T>, shape, values, std::move(owner));
  }
  static Tensor wrap(DType dtype, const Shape& shape, const void* data,
                     std::shared_ptr<const void> owner = {});
  /// The same for memory in any order, such as a crop of an image. `data` is the first element.
  static Tensor wrap(DType dtype, const Shape& shape, const Strides& strides, const void* data,
                     std::shared_ptr<const void> owner = {});
  /// The same for memory on a GPU. Whatever writes to it must have finished.
  static Tensor wrap(Device device, DType dtype, const Shape& shape, const Strides& strides,
                     const void* data, std::shared_ptr<const void> owner = {});

  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : body_(std::exchange(other.body_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(body_, other.body_);
    return *this;
  }
  ~Tensor() {
    if (body_ != nullptr) release();
  }

  explicit operator bool() const noexcept { return body_ != nullptr; }

  DType dtype() const;
  const Shape& shape() const;
  const Strides& strides() const;
  Device device() const;
  std::size_t rank() const { return shape().rank(); }
  /// The number of elements.
  std::int64_t size() const;
  /// Whether the elements lie in row-major order with no gaps. A model's outputs always do.
  bool is_contiguous() const;

  /// Where the first element is, in the memory of its device. Everything below that reads or
  /// writes elements throws for a tensor on a GPU.
  const void* address() const;

  /// The elements of a contiguous tensor of `T`. They last as long as the handle, so keep no span
  /// of a temporary.
  template <Element T>
  std::span<const T> values() const {
    return {static_cast<const T*>(readable(dtype_of<T>)), static_cast<std::size_t>(size())};
  }
  std::span<const std::byte> bytes() const;

  /// The only element.
  template <Element T>
  T item() const {
    return as_scalar().values<T>()[0];
  }

  /// The elements, for writing. Do not keep the span once the tensor has been copied or sent.
  template <Element T>
  std::span<T> edit() {
    return {static_cast<T*>(writable(dtype_of<T>)), static_cast<std::size_t>(size())};
  }
  std::span<std::byte> edit_bytes();

  /// The same elements in row-major order; a copy only if they are not already.
  Tensor contiguous() const;
  /// The same elements under another shape; a copy only if the strides require it.
  Tensor reshape(const Shape& shape) const;
  /// A view of `length` positions along `axis`, from `start`.
  Tensor narrow(std::size_t axis, std::int64_t start, std::int64_t length) const;
  /// The elements converted as ONNX's Cast does.
  Tensor cast(DType dtype) const;

  /// Equal in dtype, shape and every element's bits.
  friend bool operator==(const Tensor& a, const Tensor& b);

  struct Body;

 private:
  friend struct TensorAccess;

  static Tensor sized_for(DType dtype, const Shape& shape, std::size_t count);
  Tensor as_scalar() const;
  const void* readable(DType dtype) const;
  void* writable(DType dtype);
  void release() noexcept;

  Body* body_ = nullptr;
};

/// The type and the first few elements, such as "float32[2, 2] {1, 2, 3, 4}".
std::string to_string(const Tensor& tensor);

}  // namespace troupe
