#include "kernels/cpu/sparse/sparse_rows.hpp"

#include <algorithm>

#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "messaging/tensor/value_access.hpp"

namespace troupe::kernels::cpu {
namespace {

using Rows = std::vector<std::int64_t>;

Rows rows_of_either(const SparseTensor& a, const SparseTensor& b) {
  Rows all;
  std::ranges::set_union(positions_in(a.indices()), positions_in(b.indices()),
                         std::back_inserter(all));
  return all;
}

Tensor writable_copy(const Context& context, Tensor tensor) {
  return is_sole_owner(tensor) && tensor.is_contiguous() ? std::move(tensor)
                                                         : duplicate(context, tensor);
}

}  // namespace

Tensor list_of(const Context& context, std::span<const std::int64_t> numbers) {
  Tensor list = context.allocate(DType::int64, {std::ssize(numbers)});
  std::ranges::copy(numbers, data_of<std::int64_t>(list));
  return list;
}

Tensor picked_rows(const Context& context, const Value& table, std::span<const std::int64_t> rows) {
  const Tensor& stored = table.is_tensor() ? table.tensor() : table.sparse().data();
  Rows places;
  if (!table.is_tensor()) {
    const auto present = positions_in(table.sparse().indices());
    for (const std::int64_t row : rows) {
      const auto found = std::ranges::lower_bound(present, row);
      places.push_back(found != present.end() && *found == row ? found - present.begin() : -1);
    }
    rows = places;
  }
  Tensor picked =
      context.allocate(stored.dtype(), Shape{std::ssize(rows)}.concat(stored.shape().slice(1)));
  const std::int64_t length = row_length(stored.shape());
  const auto width = static_cast<std::int64_t>(byte_size(stored.dtype(), length));
  context.for_ranges(std::ssize(rows), length + 32, [&](std::int64_t first, std::int64_t last) {
    // The rows of a large table are in no cache, so several are asked for at once.
    constexpr std::int64_t lead = 32;
    for (std::int64_t at = first; at < last; ++at) {
      const std::int64_t coming = rows[std::min(at + lead, last - 1)];
      if (coming >= 0) __builtin_prefetch(data_of(stored) + coming * width);
      std::byte* const target = data_of(picked) + at * width;
      rows[at] < 0 ? std::fill_n(target, width, std::byte{})
                   : std::copy_n(data_of(stored) + rows[at] * width, width, target);
    }
  });
  return picked;
}

Value with_rows(const Context& context, Value target, const SparseTensor& changes) {
  if (target.is_tensor()) {
    Tensor whole = writable_copy(context, ValueAccess::take_tensor(target));
    write_rows(changes, whole);
    return whole;
  }
  const Rows all = rows_of_either(target.sparse(), changes);
  Tensor data;
  if (std::ssize(all) == target.sparse().indices().size()) {
    SparseTensor old = ValueAccess::take_sparse(std::move(target));
    data = writable_copy(context, SparseAccess::take_data(old));
  } else {
    data = picked_rows(context, target, all);
  }
  Rows places;
  for (const std::int64_t row : positions_in(changes.indices())) {
    places.push_back(std::ranges::lower_bound(all, row) - all.begin());
  }
  write_rows(SparseAccess::trusted(data.shape(), changes.data(), list_of(context, places)), data);
  return SparseAccess::trusted(changes.shape(), std::move(data), list_of(context, all));
}

Value sum_of_rows(const Context& context, Value a, Value b) {
  const Arithmetic math(context);
  if (a.is_sparse() && b.is_sparse()) {
    const Rows all = rows_of_either(a.sparse(), b.sparse());
    return SparseAccess::trusted(
        a.sparse().shape(),
        math(Formula::add, picked_rows(context, a, all), picked_rows(context, b, all)),
        list_of(context, all));
  }
  if (a.is_sparse()) std::swap(a, b);
  const SparseTensor& rows = b.sparse();
  Tensor whole = writable_copy(context, ValueAccess::take_tensor(a));
  Tensor sums = math(Formula::add, picked_rows(context, whole, positions_in(rows.indices())),
                     Tensor(rows.data()));
  write_rows(SparseAccess::trusted(rows.shape(), std::move(sums), rows.indices()), whole);
  return whole;
}

}  // namespace troupe::kernels::cpu
