#pragma once

// The vector code of attention, besides its two products.

#include <cstdint>
#include <span>

#include "troupe/dtype.hpp"

namespace troupe::kernels::cpu::simd {

/// How a product of a query and a key becomes a score.
struct Scoring {
  float scale;
  /// With 0, scores are not bounded.
  float softcap;
  /// Whether an element of the mask that is not 0 replaces its score, rather than being added.
  bool mask_fills;
};

/// The weights of some keys are `exp(score - peak)`, and add up to `sum`.
struct Weighing {
  float peak;
  float sum;
};

/// A query's products with the keys from `first` up to `last`.
struct ScoreRow {
  /// Aligned.
  float* products;
  /// May be null.
  const float* mask;
  std::int64_t first;
  std::int64_t last;
};

/// Turns each row's products into weights, and may write zeros to the rest of the vectors that they
/// lie in. A key's place in the row fixes its place in the sum, so keys of no weight change no bit
/// of that.
void weigh_keys(std::span<const ScoreRow> rows, const Scoring& scoring, Weighing* weighings);

/// Packs keys whose features are contiguous, `stride` floats apart, as the columns of panels. The
/// rest of the last vector gets the last key again. As many floats from `upcoming` on are fetched
/// meanwhile.
void pack_keys(const float* keys, std::int64_t stride, std::int64_t count, std::int64_t depth,
               float* panels, const float* upcoming);

/// `y = kept * y + share * x`
void blend(float* y, float kept, const float* x, float share, std::int64_t length);

/// Converts rows of float16 or bfloat16, which lie `stride` elements apart, to a dense matrix.
void widen_rows(DType dtype, const void* rows, std::int64_t stride, std::int64_t count,
                std::int64_t length, float* matrix);

}  // namespace troupe::kernels::cpu::simd
