// Attention a few queries at a time, so that their scores never leave the cache.

#include <algorithm>
#include <cmath>

#include "graph/ir/internal_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/simd/lines.hpp"
#include "kernels/simd/simd.hpp"
#include "messaging/tensor/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

/// With [batch, head, query, feature], the heads go inside the queries, so that merging them again
/// is only a view.
Strides output_layout(const Shape& shape) {
  return shape.rank() == 4 ? strides_in_order(shape, {0, 2, 1, 3}) : row_major(shape);
}

/// One call's operands, each with a matrix for every head.
struct Heads {
  explicit Heads(Call& call)
      : shape(call.output_shape().slice(0, call.output_shape().rank() - 2)),
        query_count(call.output_shape()[shape.rank()]),
        depth(call.input(0).shape().back()),
        key_count(call.input(2).shape()[call.input(2).rank() - 2]),
        width(call.output_shape().back()),
        // A mask may have more rows or columns than the scores, which then repeat.
        queries(with_contiguous_rows(call.context(), call.input(0)), shape, {query_count, depth}),
        keys(call.input(1), shape, {depth, key_count}),
        values(call.input(2), shape),
        results(call.output(0, output_layout(call.output_shape())), shape) {
    if (!call.has(3)) return;
    const Tensor& mask = call.input(3);
    Shape whole_rows =
        Shape::filled(2 - std::min<std::size_t>(mask.rank(), 2), 1).concat(mask.shape());
    whole_rows[whole_rows.rank() - 1] = key_count;
    masks.emplace(with_contiguous_rows(call.context(), broadcast_to(mask, whole_rows)), shape,
                  Shape{query_count, key_count});
  }

  Shape shape;
  std::int64_t query_count;
  std::int64_t depth;
  std::int64_t key_count;
  std::int64_t width;
  MatrixStack queries;
  MatrixStack keys;
  MatrixStack values;
  MatrixStack results;
  std::optional<MatrixStack> masks;
};

/// One thread's share of the work.
class Attender {
 public:
  Attender(const Call& call, const Heads& heads)
      : op_(call.op<ops::FusedAttention>()),
        heads_(heads),
        packs_(heads.query_count > most_unpacked_queries || heads.keys[0].row_stride != 1 ||
               heads.values[0].column_stride != 1),
        // The gap keeps rows apart in the cache's sets.
        stride_(packed_size(1, heads.key_count) + simd::panel_width()),
        block_(std::clamp<std::int64_t>(most_scores / stride_ / simd::band, 2, 8) * simd::band),
        scores_(room_for(call, std::min(block_, heads.query_count) * stride_)),
        keys_(room_for(call, packs_ ? packed_size(heads.depth, heads.key_count) : 0)),
        values_(room_for(call, packs_ ? packed_size(heads.key_count, heads.width) : 0)) {}

  void attend(std::int64_t head, Interval queries) const {
    if (packs_) {
      pack_panels(heads_.keys[head], heads_.depth, heads_.key_count, data_of<float>(keys_));
      pack_panels(heads_.values[head], heads_.key_count, heads_.width, data_of<float>(values_));
    }
    queries.in_parts_of(block_, [&](Interval block) {
      const Matrix scores{data_of<float>(scores_), stride_, 1};
      const Matrix results = heads_.results[head].from(block.first, 0);
      score(head, block, scores);
      std::array<float, 8 * simd::band> shares;
      const Matrix mask = heads_.masks ? (*heads_.masks)[head] : Matrix{nullptr, 0, 1};
      for (std::int64_t row = 0; row < block.size(); ++row)
        shares[row] = weigh(scores.row(row), mask.row(block.first + row));
      mix(head, scores, block.size(), results);
      for (std::int64_t row = 0; row < block.size(); ++row)
        simd::scale(results.row(row), heads_.width, shares[row]);
    });
  }

 private:
  /// So few queries, as in decoding, read the keys and values where they lie.
  static constexpr std::int64_t most_unpacked_queries = 3;
  static constexpr std::int64_t most_scores = 40 << 10;

  static Tensor room_for(const Call& call, std::int64_t floats) {
    return call.context().allocate(DType::float32, {floats});
  }

  void score(std::int64_t head, Interval block, const Matrix& scores) const {
    const Matrix queries = heads_.queries[head].from(block.first, 0);
    if (packs_) {
      // Whole vectors are quicker to store, and there is room for them.
      const std::int64_t lanes = simd::vector_width();
      return multiply_rows(queries, block.size(), heads_.depth, data_of<float>(keys_),
                           (heads_.key_count + lanes - 1) / lanes * lanes, {scores.data, stride_});
    }
    const Matrix keys = heads_.keys[head];
    for (std::int64_t row = 0; row < block.size(); ++row) {
      simd::dot_each(queries.row(row),
                     {keys.data, keys.column_stride, heads_.key_count, heads_.depth},
                     scores.row(row));
    }
  }

  /// Turns scores into weights, and returns the factor that would make their sum 1.
  float weigh(float* scores, const float* mask) const {
    const float sum =
        simd::exponentiate(scores, scores, heads_.key_count, op_.scale, {mask, op_.mask_fills});
    if (!op_.nan_as_zero || !std::isnan(sum)) return 1 / sum;
    std::fill_n(scores, heads_.key_count, 0.0F);
    return 1;
  }

  void mix(std::int64_t head, const Matrix& weights, std::int64_t rows,
           const Matrix& results) const {
    if (packs_) {
      return multiply_rows(weights, rows, heads_.key_count, data_of<float>(values_), heads_.width,
                           {results.data, results.row_stride});
    }
    const Matrix values = heads_.values[head];
    simd::multiply({weights.data, stride_, 1, values.data, values.row_stride, results.data,
                    results.row_stride, rows, heads_.key_count, heads_.width});
  }

  const ops::FusedAttention& op_;
  const Heads& heads_;
  bool packs_;
  /// From one query's scores to the next.
  std::int64_t stride_;
  std::int64_t block_;
  Tensor scores_;
  Tensor keys_;
  Tensor values_;
};

void attend(Call& call) {
  if (call.output_dtype() != DType::float32) refuse_dtype(call.output_dtype());
  if (call.input(2).size() == 0) return clear(call.context(), call.output());
  const Heads heads(call);
  const std::int64_t count = heads.query_count;
  const auto attend_rows = [&](std::int64_t first, std::int64_t last) {
    const Attender attender(call, heads);
    for (std::int64_t head = first / count; head * count < last; ++head) {
      attender.attend(head, {std::max<std::int64_t>(first - head * count, 0),
                             std::min(last - head * count, count)});
    }
  };
  call.context().for_ranges(heads.shape.element_count() * count,
                            heads.key_count * (heads.depth + heads.width) / 4 + 1, attend_rows);
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) {
  registry.add<ops::FusedAttention>(attend, Engine::simd);
}

}  // namespace troupe::kernels::cpu
