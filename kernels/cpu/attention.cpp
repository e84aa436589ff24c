// Attention a few queries at a time, so that their scores never leave the cache.

#include <algorithm>

#include "graph/dims.hpp"
#include "graph/ops/internal.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "messaging/strides.hpp"

namespace troupe::kernels::cpu {
namespace {

/// A multiple of the band of every vector product.
constexpr std::int64_t queries_per_block = 24;

/// One matrix of a stack.
struct Matrix {
  float* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  float* row(std::int64_t index) const { return data + index * row_stride; }
};

/// A tensor as a stack of matrices, broadcast to `heads` followed by `rows` and `columns`.
class Stack {
 public:
  Stack(const Tensor& tensor, const Shape& heads, std::int64_t rows, std::int64_t columns)
      : tensor_(broadcast_to(tensor, heads.concat({rows, columns}))) {}

  Matrix operator[](std::int64_t head) const {
    const Strides& strides = tensor_.strides();
    Matrix matrix{data_of<float>(tensor_), strides[strides.rank() - 2], strides.back()};
    for (std::size_t axis = strides.rank() - 2; axis-- > 0; head /= tensor_.shape()[axis]) {
      matrix.data += head % tensor_.shape()[axis] * strides[axis];
    }
    return matrix;
  }

 private:
  Tensor tensor_;
};

/// Copies `matrix` to `packed`, row after row. Strided rows would crowd into a few cache sets.
void pack(const Matrix& matrix, std::int64_t rows, std::int64_t columns, float* packed) {
  if (matrix.row_stride == 1 && matrix.column_stride != 1) {
    simd::transpose(reinterpret_cast<const std::uint32_t*>(matrix.data), matrix.column_stride,
                    reinterpret_cast<std::uint32_t*>(packed), columns, columns, rows);
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row, packed += columns) {
    if (matrix.column_stride == 1) {
      std::copy_n(matrix.row(row), columns, packed);
    } else {
      for (std::int64_t at = 0; at < columns; ++at)
        packed[at] = matrix.row(row)[at * matrix.column_stride];
    }
  }
}

/// With [batch, head, query, feature], the heads go inside the queries, so that merging them again
/// is only a view.
Strides output_layout(const Shape& shape) {
  return shape.rank() == 4 ? strides_in_order(shape, {0, 2, 1, 3}) : row_major(shape);
}

void attend(Call& call) {
  const auto& op = call.op<ops::FusedAttention>();
  if (call.output_dtype() != DType::float32) refuse_dtype(call.output_dtype());
  const Context& context = call.context();
  const Shape& shape = call.output_shape();
  const Shape heads = shape.slice(0, shape.rank() - 2);
  const std::int64_t query_count = shape[heads.rank()];
  const std::int64_t depth = call.input(0).shape().back();
  const std::int64_t key_count = call.input(2).shape()[call.input(2).rank() - 2];
  const std::int64_t width = shape.back();

  const Stack queries(call.input(0), heads, query_count, depth);
  const Stack keys(call.input(1), heads, depth, key_count);
  const Stack values(call.input(2), heads, key_count, width);
  const Stack results(call.output(0, output_layout(shape)), heads, query_count, width);
  const std::optional<Stack> masks =
      call.has(3) ? std::optional(Stack(call.input(3), heads, query_count, key_count))
                  : std::nullopt;

  const auto attend_rows = [&](std::int64_t first, std::int64_t last) {
    const Tensor scratch =
        context.allocate(DType::float32, {depth + width + queries_per_block + 1, key_count});
    auto* const key = data_of<float>(scratch);
    float* const value = key + depth * key_count;
    float* const mask_row = value + width * key_count;
    float* const scores = mask_row + key_count;

    for (std::int64_t packed_head = -1; first < last;) {
      const std::int64_t head = first / query_count;
      const std::int64_t top = first % query_count;
      const std::int64_t count = std::min({queries_per_block, query_count - top, last - first});
      if (std::exchange(packed_head, head) != head) {
        pack(keys[head], depth, key_count, key);
        pack(values[head], key_count, width, value);
      }
      const Matrix query = queries[head];
      simd::multiply({query.row(top), query.row_stride, query.column_stride, key, key_count, scores,
                      key_count, count, depth, key_count});
      const Matrix mask = masks ? (*masks)[head] : Matrix{nullptr, 0, 1};
      for (std::int64_t row = 0; row < count; ++row) {
        const float* added = mask.row(top + row);
        if (mask.column_stride != 1) {
          pack({mask.row(top + row), 0, mask.column_stride}, 1, key_count, mask_row);
          added = mask_row;
        }
        simd::softmax(scores + row * key_count, key_count, op.scale, added, op.nan_as_zero);
      }
      const Matrix result = results[head];
      simd::multiply({scores, key_count, 1, value, width, result.row(top), result.row_stride, count,
                      key_count, width});
      first += count;
    }
  };
  context.for_ranges(heads.element_count() * query_count, key_count * (depth + width) / 4 + 1,
                     attend_rows);
}

}  // namespace

void add_attention_kernels(KernelRegistry& registry) { registry.add<ops::FusedAttention>(attend); }

}  // namespace troupe::kernels::cpu
