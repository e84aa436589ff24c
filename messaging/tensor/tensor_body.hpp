#pragma once

// What the runtime may do with a tensor, beyond the public API.

#include <atomic>

#include "messaging/tensor/buffer_pool.hpp"
#include "messaging/tensor/row_walk.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

struct Tensor::Body {
  std::atomic<std::size_t> references = 1;
  DType dtype = DType::undefined;
  bool contiguous = true;
  /// Its pool, if it is small and as `allocate` makes one by default. Only for comparing.
  const BufferPool* spare_of = nullptr;
  std::int64_t size = 0;
  std::byte* data = nullptr;
  BufferRef buffer;
  Shape shape;
  Strides strides;
};

struct TensorAccess {
  static Tensor::Body* body(const Tensor& tensor) { return tensor.body_; }
  static Tensor adopt(Tensor::Body* body) {
    Tensor tensor;
    tensor.body_ = body;
    return tensor;
  }
  /// Takes the elements at `data`, inside `buffer`.
  static Tensor make(DType dtype, const Shape& shape, const Strides& strides, BufferRef buffer,
                     std::byte* data);
};

/// Where the tensors of a device lie. All CPU devices share the host's memory.
inline Device memory_of(Device device) {
  return device.kind == Device::Kind::cpu ? Device() : device;
}

/// The first element, unchecked. Only whoever allocated the tensor may write, before sending it.
template <class T = std::byte>
T* data_of(const Tensor& tensor) {
  return reinterpret_cast<T*>(TensorAccess::body(tensor)->data);
}

inline const BufferRef& buffer_of(const Tensor& tensor) {
  return TensorAccess::body(tensor)->buffer;
}

/// Whether nobody else can see the elements, so that they may be overwritten.
inline bool is_sole_owner(const Tensor& tensor) {
  const Tensor::Body& body = *TensorAccess::body(tensor);
  return body.references.load(std::memory_order_acquire) == 1 && body.buffer &&
         body.buffer.is_unique() && body.buffer->is_owned();
}

inline bool is_on_host(const Tensor& tensor) {
  return !buffer_of(tensor) || buffer_of(tensor)->device().kind == Device::Kind::cpu;
}
void require_on_host(const Tensor& tensor);

/// Whether it is as the application gets tensors: contiguous, on the host and not borrowed.
inline bool is_presentable(const Tensor& tensor) {
  return TensorAccess::body(tensor)->contiguous && is_on_host(tensor) &&
         buffer_of(tensor)->is_owned();
}

/// A tensor that starts where `buffer` does.
Tensor tensor_over(BufferRef buffer, DType dtype, const Shape& shape, const Strides& strides);

Tensor allocate(BufferPool& pool, DType dtype, const Shape& shape);
/// `strides` must be dense.
Tensor allocate(BufferPool& pool, DType dtype, const Shape& shape, const Strides& strides);

/// Like `Tensor::scalar`, for a value that a request may keep.
Tensor integer_scalar(BufferPool& pool, std::int64_t value);

/// A dtype and a shape with no elements behind them. It stands for weights that a kernel packed.
Tensor outline(DType dtype, const Shape& shape);

/// Other strides over the elements of `base`, starting `offset` elements after its first.
Tensor view(const Tensor& base, const Shape& shape, const Strides& strides,
            std::int64_t offset = 0);

/// The view of `length` positions along `axis`, from `start`.
Tensor narrow(const Tensor& base, std::size_t axis, std::int64_t start, std::int64_t length);

/// The view of `base` that repeats it to fill `shape`.
Tensor broadcast_to(const Tensor& base, const Shape& shape);

/// The view whose axis `i` is axis `order[i]` of `base`.
Tensor transposed(const Tensor& base, const Shape& order);

/// Copies the elements `first` to `last` of `walk`, whose operands are `target` and `source`.
void copy_rows(const Tensor& source, const Tensor& target, const RowWalk& walk, std::int64_t first,
               std::int64_t last);

/// A contiguous copy that shares nothing with `source`.
Tensor clone(const Tensor& source, BufferPool& pool = BufferPool::uncached());

}  // namespace troupe
