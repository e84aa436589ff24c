#include "messaging/tensor/sparse.hpp"

#include <algorithm>
#include <cstring>

#include "support/fail.hpp"

namespace troupe {
namespace {

/// A part that stays as it was checked, whatever the application does with its own memory.
Tensor kept_part(const Tensor& part) {
  require_on_host(part);
  return is_presentable(part) ? part : clone(part);
}

Tensor kept_data(const Tensor& data) {
  require(dtypes::sparse.contains(data.dtype()), "a sparse tensor cannot hold {}", data.dtype());
  return kept_part(data);
}

Tensor kept_indices(const Tensor& indices, std::string_view name) {
  require(is_integer(indices.dtype()), "{} is {}, but must be integers", name, indices.dtype());
  return kept_part(indices.cast(DType::int64));
}

Shape whole_shape(const Shape& shape) {
  require(shape.is_static(), "a sparse tensor cannot have the shape {}", shape);
  return shape;
}

/// What is stored as a unit: an element of a csr matrix, or a row.
std::size_t unit_bytes(const Tensor& data) {
  return byte_width(data.dtype()) * static_cast<std::size_t>(row_length(data.shape()));
}

}  // namespace

std::string_view to_string(Storage storage) noexcept {
  return storage == Storage::csr ? "csr" : storage == Storage::row_sparse ? "row_sparse" : "dense";
}

std::string to_string(const SparseTensor& tensor) {
  return fmt::format("{} {}{} with {} stored", tensor.storage(), tensor.dtype(), tensor.shape(),
                     tensor.indices().size());
}

Storage storage_of(Value::Kind kind) {
  if (!is_sparse(kind)) return Storage::dense;
  return kind == Value::Kind::csr ? Storage::csr : Storage::row_sparse;
}

Value::Kind kind_of(Storage storage) {
  if (storage == Storage::dense) return Value::Kind::tensor;
  return storage == Storage::csr ? Value::Kind::csr : Value::Kind::row_sparse;
}

void require_storable(Storage storage, const Shape& shape) {
  require(storage != Storage::csr || shape.rank() == 2,
          "a csr tensor is a matrix, and cannot have the shape {}", shape);
  require(storage != Storage::row_sparse || shape.rank() > 0, "a scalar cannot be row_sparse");
}

SparseTensor SparseAccess::trusted(const Shape& shape, Tensor data, Tensor indices, Tensor indptr) {
  SparseTensor tensor;
  tensor.shape_ = shape;
  tensor.data_ = std::move(data);
  tensor.indices_ = std::move(indices);
  tensor.indptr_ = std::move(indptr);
  tensor.is_known_good_ = true;
  return tensor;
}

void SparseAccess::certify(SparseTensor& tensor) {
  if (tensor.is_known_good_ && tensor.data_) return;
  const FormatCheck found = tensor.check_format();
  require(found.ok(), "the {} tensor is malformed: {}", tensor.storage(), found.message);
  tensor.is_known_good_ = true;
}

SparseTensor SparseTensor::csr(const Shape& shape, const Tensor& data, const Tensor& indices,
                               const Tensor& indptr) {
  SparseTensor tensor = row_sparse(shape, data, indices);
  tensor.indptr_ = kept_indices(indptr, "indptr");
  return tensor;
}

SparseTensor SparseTensor::row_sparse(const Shape& shape, const Tensor& data,
                                      const Tensor& indices) {
  SparseTensor tensor;
  tensor.shape_ = whole_shape(shape);
  tensor.data_ = kept_data(data);
  tensor.indices_ = kept_indices(indices, "indices");
  return tensor;
}

SparseTensor SparseTensor::zeros(Storage storage, DType dtype, const Shape& shape) {
  require(storage != Storage::dense, "a sparse tensor cannot be dense");
  require_storable(storage, whole_shape(shape));
  const Tensor none = Tensor::zeros(DType::int64, {0});
  if (storage == Storage::row_sparse) {
    return row_sparse(shape, Tensor::zeros(dtype, Shape{0}.concat(shape.slice(1))), none);
  }
  require(shape[0] < std::numeric_limits<std::int64_t>::max(), "it has too many rows");
  return csr(shape, Tensor::zeros(dtype, {0}), none, Tensor::zeros(DType::int64, {shape[0] + 1}));
}

SparseTensor SparseTensor::from_dense(Storage storage, const Tensor& dense) {
  require(storage != Storage::dense, "a sparse tensor cannot be dense");
  return sparsified(storage, kept_data(dense), BufferPool::uncached());
}

Tensor SparseTensor::to_dense() const {
  return densified(Value(*this).sparse(), BufferPool::uncached());
}

Tensor densified(const SparseTensor& tensor, BufferPool& pool) {
  Tensor dense = allocate(pool, tensor.dtype(), tensor.shape());
  std::fill_n(data_of(dense), byte_size(dense.dtype(), dense.size()), std::byte{});
  if (tensor.storage() == Storage::row_sparse) {
    write_rows(tensor, dense);
    return dense;
  }
  const auto starts = positions_in(tensor.indptr());
  const auto columns = positions_in(tensor.indices());
  const std::size_t width = unit_bytes(tensor.data());
  for (std::int64_t row = 0; row < dense.shape()[0]; ++row) {
    for (std::int64_t at = starts[row]; at < starts[row + 1]; ++at) {
      std::memcpy(data_of(dense) + (row * dense.shape()[1] + columns[at]) * width,
                  data_of(tensor.data()) + at * width, width);
    }
  }
  return dense;
}

SparseTensor sparsified(Storage storage, const Tensor& dense, BufferPool& pool) {
  const Shape& shape = dense.shape();
  require_storable(storage, shape);
  const bool is_csr = storage == Storage::csr;
  const std::int64_t unit = is_csr ? 1 : row_length(shape);
  const Tensor truths = dense.cast(DType::boolean);
  const auto is_stored = [&](std::int64_t number) {
    return std::ranges::any_of(std::span(data_of<bool>(truths) + number * unit, unit),
                               std::identity());
  };
  const std::int64_t units = unit == 0 ? 0 : dense.size() / unit;
  std::int64_t count = 0;
  for (std::int64_t number = 0; number < units; ++number) count += is_stored(number) ? 1 : 0;

  Tensor data = allocate(pool, dense.dtype(), Shape{count}.concat(shape.slice(is_csr ? 2 : 1)));
  Tensor indices = allocate(pool, DType::int64, {count});
  Tensor indptr = is_csr ? SparseTensor::zeros(storage, dense.dtype(), shape).indptr() : Tensor();
  const std::size_t width = unit_bytes(data);
  for (std::int64_t number = 0, at = 0; number < units; ++number) {
    if (is_stored(number)) {
      std::memcpy(data_of(data) + at * width, data_of(dense) + number * width, width);
      data_of<std::int64_t>(indices)[at++] = is_csr ? number % shape[1] : number;
    }
    if (is_csr) data_of<std::int64_t>(indptr)[number / shape[1] + 1] = at;
  }
  return SparseAccess::trusted(shape, std::move(data), std::move(indices), std::move(indptr));
}

SparseTensor rows_of(const SparseTensor& tensor, std::int64_t first, std::int64_t count) {
  const auto lowered = [](Tensor numbers, std::int64_t by) {
    for (std::int64_t& number : numbers.edit<std::int64_t>()) number -= by;
    return numbers;
  };
  const bool is_csr = tensor.storage() == Storage::csr;
  const auto start_of = [&](std::int64_t row) {
    const auto stored = positions_in(tensor.indices());
    return is_csr ? positions_in(tensor.indptr())[row]
                  : std::ranges::lower_bound(stored, row) - stored.begin();
  };
  const std::int64_t start = start_of(first);
  const std::int64_t length = start_of(first + count) - start;
  const Tensor indices = narrow(tensor.indices(), 0, start, length);
  return SparseAccess::trusted(
      Shape{count}.concat(tensor.shape().slice(1)), narrow(tensor.data(), 0, start, length),
      is_csr ? indices : lowered(indices, first),
      is_csr ? lowered(narrow(tensor.indptr(), 0, first, count + 1), start) : Tensor());
}

void write_rows(const SparseTensor& rows, const Tensor& target) noexcept {
  const std::int64_t count = TensorAccess::body(rows.indices())->size;
  if (count == 0) return;
  const Tensor::Body& data = *TensorAccess::body(rows.data());
  const std::size_t width = byte_width(data.dtype) * static_cast<std::size_t>(data.size / count);
  for (std::int64_t at = 0; at < count; ++at) {
    std::copy_n(data.data + at * width, width,
                data_of(target) + data_of<std::int64_t>(rows.indices())[at] * width);
  }
}

}  // namespace troupe
