// The rules that a sparse tensor must keep.

#include <algorithm>

#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

// Each of these says what is wrong, or gives "".

std::string csr_shape_fault(const SparseTensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.rank() != 2) return fmt::format("its shape is {}, but must have 2 dimensions", shape);
  const Shape& data = tensor.data().shape();
  const Shape& indices = tensor.indices().shape();
  const Shape& indptr = tensor.indptr().shape();
  if (data.rank() != 1 || indices.rank() != 1 || indptr.rank() != 1) {
    return fmt::format("data, indices and indptr are {}, {} and {}, but must have 1 dimension",
                       data, indices, indptr);
  }
  if (indptr[0] - 1 != shape[0]) {
    return fmt::format("indptr has {} entries, but must have one more than the {} rows", indptr[0],
                       shape[0]);
  }
  if (indices == data) return "";
  return fmt::format("indices has {} entries and data {}, but they must be equally long",
                     indices[0], data[0]);
}

std::string indptr_fault(const SparseTensor& tensor) {
  const auto starts = positions_in(tensor.indptr());
  if (starts.front() != 0)
    return fmt::format("indptr starts at {}, but must start at 0", starts[0]);
  if (const auto fall = std::ranges::is_sorted_until(starts); fall != starts.end()) {
    return fmt::format("indptr goes from {} to {} at entry {}, but must never decrease", fall[-1],
                       *fall, fall - starts.begin());
  }
  if (starts.back() == tensor.data().size()) return "";
  return fmt::format("indptr ends at {}, but must end at the number of elements, {}", starts.back(),
                     tensor.data().size());
}

std::string order_fault(std::span<const std::int64_t> indices, std::int64_t bound) {
  for (std::int64_t last = -1; const std::int64_t index : indices) {
    if (index < 0 || index >= bound) {
      return fmt::format("indices holds {}, but each must be at least 0 and below {}", index,
                         bound);
    }
    if (index <= last) {
      return fmt::format("indices has {} after {}, but must be strictly increasing", index, last);
    }
    last = index;
  }
  return "";
}

std::string columns_fault(const SparseTensor& tensor) {
  const auto starts = positions_in(tensor.indptr());
  const auto columns = positions_in(tensor.indices());
  for (std::int64_t row = 0; row < tensor.shape()[0]; ++row) {
    const std::string fault =
        order_fault(columns.subspan(starts[row], starts[row + 1] - starts[row]), tensor.shape()[1]);
    if (!fault.empty()) return fmt::format("in row {}, {}", row, fault);
  }
  return "";
}

std::string row_shape_fault(const SparseTensor& tensor) {
  const Shape& data = tensor.data().shape();
  const Shape& indices = tensor.indices().shape();
  if (tensor.shape().rank() > 0 && indices.rank() == 1 &&
      data == indices.concat(tensor.shape().slice(1))) {
    return "";
  }
  return fmt::format("indices is {} and data {}, but there must be one index for each row of {}",
                     indices, data, tensor.shape());
}

std::string rows_fault(const SparseTensor& tensor) {
  return order_fault(positions_in(tensor.indices()), tensor.shape()[0]);
}

}  // namespace

FormatCheck SparseTensor::check_format(Check check) const {
  using enum FormatCheck::Fault;
  struct Rule {
    Storage storage;
    Check least;
    FormatCheck::Fault fault;
    std::string (*find)(const SparseTensor&);
  };
  // Each relies on those before it.
  constexpr auto rules = std::to_array<Rule>({
      {Storage::csr, Check::quick, csr_shape, csr_shape_fault},
      {Storage::csr, Check::full, csr_indptr, indptr_fault},
      {Storage::csr, Check::full, csr_indices, columns_fault},
      {Storage::row_sparse, Check::quick, row_sparse_shape, row_shape_fault},
      {Storage::row_sparse, Check::full, row_sparse_indices, rows_fault},
  });
  for (const Rule& rule : rules) {
    if (rule.storage != storage() || rule.least > check) continue;
    if (std::string message = rule.find(*this); !message.empty()) {
      return {rule.fault, std::move(message)};
    }
  }
  return {};
}

}  // namespace troupe
