// Products with a csr matrix. Each row of such a product is a weighted sum of a few dense rows.

#include <algorithm>
#include <numeric>
#include <ranges>

#include "graph/ir/gradient_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "kernels/simd/simd.hpp"
#include "messaging/tensor/convert.hpp"
#include "troupe/ops/sparse.hpp"

namespace troupe::kernels::cpu {
namespace {

using Numbers = std::vector<std::int64_t>;
using NumberSpan = std::span<const std::int64_t>;

/// Row `r` of the result adds up the rows of `table` that `rows` lists from `starts[r]` up to
/// `starts[r + 1]`, each times its entry in `factors` unless that is null.
Tensor row_sums(const Context& context, const Tensor& table, NumberSpan starts, NumberSpan rows,
                const Tensor& factors) {
  const DType dtype = table.dtype();
  const std::int64_t count = std::ssize(starts) - 1;
  const std::int64_t length = row_length(table.shape());
  const auto width = static_cast<std::int64_t>(byte_width(dtype));
  Tensor sums = context.allocate(dtype, Shape{count}.concat(table.shape().slice(1)));
  // Threads take equal shares of the terms and the rows together, however unevenly rows are filled.
  const auto row_at = [&](std::int64_t share) {
    return *std::ranges::partition_point(
        std::views::iota(std::int64_t{0}, count + 1),
        [&](std::int64_t row) { return starts[row] + row < share; });
  };
  context.for_ranges(starts.back() + count, length + 4, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t row = row_at(first), end = row_at(last); row < end; ++row) {
      simd::add_rows(dtype, {data_of(sums) + row * length * width, data_of(table), length,
                             rows.data() + starts[row],
                             factors ? data_of(factors) + starts[row] * width : nullptr,
                             starts[row + 1] - starts[row]});
    }
  });
  return sums;
}

/// A list of keys, sorted into groups of equal ones.
struct Groups {
  explicit Groups(NumberSpan unsorted) {
    std::vector<std::pair<std::int64_t, std::int64_t>> pairs;
    pairs.reserve(unsorted.size());
    for (const std::int64_t key : unsorted) pairs.emplace_back(key, pairs.size());
    std::ranges::sort(pairs);
    for (const auto& [key, place] : pairs) {
      if (keys.empty() || keys.back() != key) {
        keys.push_back(key);
        starts.push_back(std::ssize(places));
      }
      places.push_back(place);
    }
    starts.push_back(std::ssize(places));
  }

  Numbers keys;
  /// For each key, where its members start in `places`, and then where the last one's end.
  Numbers starts;
  Numbers places;
};

/// `a @ b`, or `transposed(a) @ b`, which stores a row for each column of `a` that is in use.
Value csr_product(const Context& context, const SparseTensor& a, bool transposes, const Value& b) {
  const NumberSpan starts = positions_in(a.indptr());
  NumberSpan rows = positions_in(a.indices());
  std::optional<Groups> columns;
  Numbers sources;
  if (transposes) {
    Numbers owners(rows.size());
    for (std::int64_t row = 0; row + 1 < std::ssize(starts); ++row) {
      std::fill(owners.begin() + starts[row], owners.begin() + starts[row + 1], row);
    }
    for (const std::int64_t place : columns.emplace(rows).places) sources.push_back(owners[place]);
    rows = sources;
  }
  const Tensor table =
      b.is_tensor() ? contiguous(context, b.tensor()) : picked_rows(context, b, rows);
  if (!b.is_tensor()) {
    sources.resize(rows.size());
    std::iota(sources.begin(), sources.end(), 0);
    rows = sources;
  }
  if (!columns) return row_sums(context, table, starts, rows, a.data());
  const Tensor factors = picked_rows(context, a.data(), columns->places);
  return SparseAccess::trusted({a.shape()[1], table.shape()[1]},
                               row_sums(context, table, columns->starts, rows, factors),
                               list_of(context, columns->keys));
}

/// The transpose of a row_sparse matrix, as csr.
SparseTensor transposed_rows(const Context& context, const SparseTensor& matrix) {
  const std::int64_t height = matrix.shape()[1];
  const std::int64_t used = matrix.indices().size();
  Numbers starts;
  for (std::int64_t row = 0; row <= height; ++row) starts.push_back(row * used);
  const auto flat = [&](const Tensor& grid) {
    return duplicate(context, grid).reshape({height * used});
  };
  return SparseAccess::trusted({height, matrix.shape()[0]}, flat(transposed(matrix.data(), {1, 0})),
                               flat(broadcast_to(matrix.indices(), {height, used})),
                               list_of(context, starts));
}

void multiply_sparse(Call& call, const ops::Dot& op) {
  const Context& context = call.context();
  const auto made_dense = [&](const Value& value) {
    return value.is_tensor() ? value.tensor() : densified(value.sparse(), context.memory);
  };
  if (!call.has(0)) {
    const Value product =
        csr_product(context, call.value(0).sparse(), op.transpose_a, call.value(1));
    return call.set_output(0, op.dense_result ? made_dense(product) : product);
  }
  const Value flipped = csr_product(context, call.value(1).sparse(), !op.transpose_b,
                                    transposed(call.input(0), {1, 0}));
  call.set_output(0, op.dense_result ? Value(transposed(made_dense(flipped), {1, 0}))
                                     : transposed_rows(context, flipped.sparse()));
}

void embedding_gradient(Call& call) {
  const Shape& table = call.output_shape();
  Numbers ids = to_integers(call.input(1));
  for (std::int64_t& id : ids) id = std::clamp<std::int64_t>(id, 0, table[0] - 1);
  const Groups groups(ids);
  const Shape rows = Shape{std::ssize(ids)}.concat(table.slice(1));
  const Tensor dy =
      ids.empty() ? Tensor::zeros(call.output_dtype(), rows) : call.input(0).reshape(rows);
  call.set_output(0, SparseAccess::trusted(
                         table, row_sums(call.context(), dy, groups.starts, groups.places, {}),
                         list_of(call.context(), groups.keys)));
}

}  // namespace

void add_sparse_product_kernels(KernelRegistry& registry) {
  registry.add<ops::Dot>([](Call& call) { multiply_sparse(call, call.op<ops::Dot>()); });
  registry.add<ops::EmbeddingGradient>(embedding_gradient);
}

void add_sparse_product_overloads(KernelRegistry& registry) {
  registry.add<ops::MatMul>([](Call& call) { multiply_sparse(call, {.dense_result = true}); });
}

}  // namespace troupe::kernels::cpu
