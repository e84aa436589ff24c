#pragma once

#include <optional>

#include "kernels/cpu/attention/attend.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/simd/attention.hpp"

namespace troupe::kernels::cpu {

/// How many keys are weighed together.
inline constexpr std::int64_t key_segment = 256;

/// The operands of attention, each with a matrix for every head.
///
/// The queries that share a head of keys are its **rows**, in the order of their positions.
struct Heads {
  Heads(const Context& context, const ops::Attention& options, const AttentionOperands& given);

  /// The keys that a query may see. Neither end is before that of an earlier position.
  Interval visible(std::int64_t key_head, std::int64_t position) const;

  const ops::Attention& op;
  const AttentionOperands& operands;
  /// The axes before the last two, of the queries and of the keys.
  Shape shape;
  Shape key_shape;
  std::int64_t query_count;
  std::int64_t key_count;
  std::int64_t depth;
  std::int64_t width;
  /// How many keys the mask has room for.
  std::int64_t masked_count;
  simd::Scoring scoring;
  MatrixStack queries;
  MatrixStack keys;
  MatrixStack values;
  MatrixStack results;
  std::optional<MatrixStack> masks;
};

/// Some rows of a head's keys or values. Halves are widened into `room`.
Matrix float_rows(const MatrixStack& stack, std::int64_t head, Interval rows, float* room);

/// As `simd::pack_keys`, for any strides.
void pack_key_panels(const Matrix& keys, std::int64_t count, std::int64_t depth, float* panels,
                     const float* upcoming);

}  // namespace troupe::kernels::cpu
