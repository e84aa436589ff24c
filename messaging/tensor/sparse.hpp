#pragma once

// What the runtime may do with a sparse tensor, beyond the public API.

#include <span>

#include "messaging/tensor/dtypes.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "troupe/value.hpp"

namespace troupe {

namespace dtypes {
inline constexpr DTypeSet sparse = numbers | boolean;
}

struct SparseAccess {
  /// Of parts that are contiguous, well formed and not borrowed. `indptr` is null for rows.
  static SparseTensor trusted(const Shape& shape, Tensor data, Tensor indices, Tensor indptr = {});
  /// Throws unless it is well formed.
  static void certify(SparseTensor& tensor);
  static Tensor take_data(SparseTensor& tensor) { return std::move(tensor.data_); }
};

inline std::string_view format_as(Storage storage) { return to_string(storage); }

inline bool is_sparse(Value::Kind kind) {
  return kind == Value::Kind::row_sparse || kind == Value::Kind::csr;
}
/// `dense` for any kind that is not sparse.
Storage storage_of(Value::Kind kind);
Value::Kind kind_of(Storage storage);

/// Throws unless a tensor of this shape can be kept so.
void require_storable(Storage storage, const Shape& shape);

inline std::span<const std::int64_t> positions_in(const Tensor& indices) {
  return indices.values<std::int64_t>();
}

/// The number of elements in a slice along the first axis.
inline std::int64_t row_length(const Shape& shape) { return shape.slice(1).element_count(); }

Tensor densified(const SparseTensor& tensor, BufferPool& pool);
SparseTensor sparsified(Storage storage, const Tensor& dense, BufferPool& pool);

/// `count` rows from `first` on, as a tensor of that many.
SparseTensor rows_of(const SparseTensor& tensor, std::int64_t first, std::int64_t count);

/// Overwrites the rows of `target` that `rows` stores. It is contiguous, and nobody else can see
/// it.
void write_rows(const SparseTensor& rows, const Tensor& target) noexcept;

}  // namespace troupe
