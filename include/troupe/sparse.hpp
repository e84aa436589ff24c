#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "troupe/tensor.hpp"

namespace troupe {

/// How a tensor's elements are kept. What a sparse tensor does not store is zero.
enum class Storage : std::uint8_t {
  dense,
  row_sparse,  ///< Some of the slices along the first axis, with their numbers.
  csr,         ///< A matrix in compressed sparse rows, as SciPy has it.
};

std::string_view to_string(Storage storage) noexcept;

/// What `SparseTensor::check_format` finds.
struct FormatCheck {
  enum class Fault : std::uint8_t {
    none,
    csr_shape,
    csr_indptr,
    csr_indices,
    row_sparse_shape,
    row_sparse_indices,
  };

  Fault fault = Fault::none;
  /// The rule that is broken, and where.
  std::string message{};

  bool ok() const noexcept { return fault == Fault::none; }
};

/// A sparse tensor of numbers or booleans, on the CPU. Copies share their elements.
///
/// It may be made malformed, so that `check_format` can say why. Nothing else accepts such a one.
///
///     // [[0, 7, 0], [0, 0, 9]]
///     auto m = SparseTensor::csr({2, 3}, Tensor::of<float>({2}, {7, 9}),
///                                Tensor::of<std::int64_t>({2}, {1, 2}),
///                                Tensor::of<std::int64_t>({3}, {0, 1, 2}));
class SparseTensor {
 public:
  enum class Check : std::uint8_t {
    quick,  ///< Of the shapes alone.
    full,
  };

  // Indices may be of any integer dtype, and are kept as int64.

  /// Row `r` has the elements from `indptr[r]` up to `indptr[r + 1]` of `data`, in the columns that
  /// `indices` gives, which ascend.
  static SparseTensor csr(const Shape& shape, const Tensor& data, const Tensor& indices,
                          const Tensor& indptr);
  /// Row `indices[k]` is `data[k]`. The indices ascend.
  static SparseTensor row_sparse(const Shape& shape, const Tensor& data, const Tensor& indices);
  static SparseTensor zeros(Storage storage, DType dtype, const Shape& shape);
  /// Leaves out the zeros, or the rows that are all zeros.
  static SparseTensor from_dense(Storage storage, const Tensor& dense);

  Storage storage() const noexcept { return indptr_ ? Storage::csr : Storage::row_sparse; }
  DType dtype() const { return data_.dtype(); }
  const Shape& shape() const noexcept { return shape_; }
  const Tensor& data() const noexcept { return data_; }
  const Tensor& indices() const noexcept { return indices_; }
  /// Null unless it is `csr`.
  const Tensor& indptr() const noexcept { return indptr_; }

  FormatCheck check_format(Check check = Check::full) const;
  Tensor to_dense() const;

 private:
  friend struct SparseAccess;
  SparseTensor() = default;

  Shape shape_;
  Tensor data_;
  Tensor indices_;
  Tensor indptr_;
  bool is_known_good_ = false;
};

/// Such as "csr float32[2, 3] with 2 stored".
std::string to_string(const SparseTensor& tensor);

}  // namespace troupe
