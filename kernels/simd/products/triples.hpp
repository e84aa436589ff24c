#pragma once

// Products that leave a third of their multiplications to the CPU's adders.
//
// Winograd's inner product rests on `x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1`. The last
// two terms belong to a row alone and to a column alone, so they cost next to nothing. The depth is
// taken in triples, of which two go that way and the third is multiplied as usual. That keeps two
// adders and two multipliers equally busy.
//
// Adding an activation to a weight loses the smaller one, unless they are of a size. So the matrix
// is scaled by powers of two, row by row and column by column, and so is each row of activations.
// The error is then about that of a plain product, provided that few of a column's weights are far
// below its others. No row affects another, and each sum is taken in one order.

#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu::simd {

/// Whether this CPU has adders beside its multipliers, and the ports to feed all of them at once.
bool gains_by_triples();

/// A matrix of float32, packed for such products.
struct TriplePanels {
  /// The most of the depth that is summed in one pass.
  static constexpr std::int64_t deepest = 768;
  /// Floats from one scaled row of activations to the next.
  static constexpr std::int64_t row_room = deepest + 16;

  std::int64_t slabs() const { return (depth + deepest - 1) / deepest; }
  /// Of each slab but the last. It is a whole number of triples of any vectors.
  std::int64_t slab_depth() const { return ((depth - 1) / slabs() / 48 + 1) * 48; }
  /// A column has its factor, and in each slab its own term and its triples.
  std::int64_t column_words() const { return 1 + slabs() + (depth + 2) / 3 * 3; }

  std::int64_t depth;
  /// What each row of the matrix was divided by.
  const float* row_factors;
  /// From a panel's first column on.
  const float* words = nullptr;
};

/// Takes into `sizes`, which start at zero, how large each row of a plain panel is. That is a
/// geometric mean, since a feature that only a few columns weigh heavily would otherwise swamp the
/// sums of the rest.
void measure_rows(const float* panel, std::int64_t depth, float* sizes);
/// Turns those sizes into `row_factors`.
void choose_row_factors(std::int64_t depth, float* sizes);
/// Packs a plain panel, which it overwrites. It gives up, and returns false, if a weight is not
/// finite, or if the weights of a column are too uneven.
bool pack_triples(const TriplePanels& matrix, float* panel, float* words);
/// Gives one column's weights exactly as they were.
void unpack_triples(const TriplePanels& matrix, std::int64_t column, float* weights);

/// `rows @ matrix`. `room` is aligned, and has `row_room` floats for each row and for one more.
void multiply_triples(const Rows& rows, const TriplePanels& matrix, std::int64_t columns,
                      const Finish& finish, float* room);

}  // namespace troupe::kernels::cpu::simd
