#include "actors/training/batch_shares.hpp"

#include <algorithm>

#include "messaging/tensor/sparse.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

Tensor dense_part(const Value& part) {
  return part.is_sparse() ? part.sparse().to_dense() : part.tensor();
}

}  // namespace

std::int64_t BatchShares::start_of(std::size_t rank, std::size_t size) const {
  const auto [each, spare] = std::div(rows(), static_cast<std::int64_t>(size));
  const auto before = static_cast<std::int64_t>(rank);
  return each * before + std::min(before, spare);
}

BatchShares::Share BatchShares::share(std::size_t rank, std::size_t size) const {
  const std::int64_t own = start_of(rank + 1, size) - start_of(rank, size);
  Share share{own > 0 ? start_of(rank, size) : 0,
              std::max<std::int64_t>(own, 1),
              rows(),
              static_cast<double>(own) / static_cast<double>(rows()),
              {batch_.begin(), batch_.end()}};
  for (std::size_t input = 0; input < cut_.axes.size(); ++input) {
    const std::optional<std::size_t>& axis = cut_.axes[input];
    if (!axis) continue;
    Value& value = share.values[input];
    value = value.is_tensor() ? Value(narrow(value.tensor(), *axis, share.first_row, share.rows))
                              : rows_of(value.sparse(), share.first_row, share.rows);
  }
  return share;
}

Value BatchShares::joined(std::size_t output, std::span<const Value> parts) const {
  const std::optional<ir::Stacking> stacking = cut_.rows > 0 ? cut_.outputs[output] : std::nullopt;
  if (!stacking) return parts.front();
  const Tensor first = dense_part(parts.front());
  require(stacking->axis < first.rank(), "a worker gave an output of the shape {}", first.shape());
  const auto shape_for = [&](std::int64_t examples) {
    Shape shape = first.shape();
    shape[stacking->axis] = shape[stacking->axis] / start_of(1, parts.size()) * examples;
    return shape;
  };
  Tensor whole = Tensor::uninitialized(first.dtype(), shape_for(rows()));
  // The examples take turns, each with a block of elements.
  const std::int64_t block =
      stacking->run * first.shape().slice(stacking->axis + 1).element_count();
  for (std::size_t rank = 0; rank < parts.size() && whole.size() > 0; ++rank) {
    const std::int64_t start = start_of(rank, parts.size());
    const std::int64_t own = start_of(rank + 1, parts.size()) - start;
    if (own == 0) break;
    const std::int64_t turns = whole.size() / (rows() * block);
    const Tensor part = dense_part(parts[rank]).reshape({turns, own * block});
    const Tensor place =
        narrow(whole.reshape({turns, rows() * block}), 1, start * block, own * block);
    copy_rows(part, place, RowWalk(part.shape(), {place.strides(), part.strides()}), 0,
              part.size());
  }
  if (parts.front().is_tensor()) return whole;
  return SparseTensor::from_dense(parts.front().sparse().storage(), whole);
}

}  // namespace troupe::actors
