// A tile of sums that stays in registers. Highway includes this file once for each instruction
// set, hence the toggling guard.

#if defined(TROUPE_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_TILE_INL
#undef TROUPE_SIMD_TILE_INL
#else
#define TROUPE_SIMD_TILE_INL
#endif

#include <hwy/highway.h>

#include <utility>

#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {

/// A band of sums takes three quarters of the registers. AVX-512 has 32, and the others 16.
inline constexpr int panel_vectors = lanes == 16 ? 4 : 2;
inline constexpr std::int64_t panel = panel_vectors * lanes;
static_assert(panel <= widest_panel);

/// A whole vector, unless it is the last of a row that is short. That one has `count` elements.
template <bool is_short>
HWY_INLINE Floats load_part(const float* from, bool is_last, std::size_t count) {
  return is_short && is_last ? hn::LoadN(floats, from, count) : hn::LoadU(floats, from);
}

template <int rows, int vectors>
class Tile {
 public:
  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
    HWY_UNROLL(32)
    for (int index = 0; index < rows * vectors; ++index)
      visit(sums_[index], index / vectors, index % vectors);
  }

  HWY_INLINE void clear() {
    each([](Floats& sum, int /*row*/, int /*vector*/) HWY_ATTR { sum = hn::Zero(floats); });
  }

  /// Does all of `finish` but its function, from `column` on. Only the last vector may pass `end`.
  HWY_INLINE void store(const Finish& finish, std::int64_t column, std::int64_t end) {
    const auto last = static_cast<std::size_t>(end - column - (vectors - 1) * lanes);
    last >= lanes ? store<false>(finish, column, last) : store<true>(finish, column, last);
  }

 private:
  template <bool is_short>
  HWY_INLINE void store(const Finish& finish, std::int64_t column, std::size_t last) {
    const auto add = [&](const float* terms, std::int64_t stride) HWY_ATTR {
      each([&](Floats& sum, int row, int vector) HWY_ATTR {
        sum +=
            load_part<is_short>(terms + row * stride + vector * lanes, vector == vectors - 1, last);
      });
    };
    if (finish.bias != nullptr) add(finish.bias + column, 0);
    if (finish.residual != nullptr) add(finish.residual + column, finish.stride);
    if (finish.clips) {
      const Floats least = hn::Set(floats, finish.least);
      const Floats most = hn::Set(floats, finish.most);
      each([&](Floats& sum, int /*row*/, int /*vector*/)
               HWY_ATTR { sum = clipped(sum, least, most); });
    }
    float* const y = finish.y + column;
    each([&, stride = finish.stride](Floats& sum, int row, int vector) HWY_ATTR {
      float* const to = y + row * stride + vector * lanes;
      if (is_short && vector == vectors - 1) return hn::StoreN(sum, floats, to, last);
      hn::StoreU(sum, floats, to);
    });
  }

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
  Floats sums_[rows * vectors];
};

/// Applies the function of `finish` to what has been stored.
inline void apply_function(const Finish& finish, std::int64_t rows, std::int64_t columns) {
  if (finish.function == nullptr) return;
  if (columns == finish.stride) columns *= std::exchange(rows, 1);
  for (float* y = finish.y; rows-- > 0; y += finish.stride)
    finish.function({y, {y}, {}, columns, finish.parameters});
}

/// Some rows and the weights that they meet.
struct Piece {
  Rows rows;
  const float* weights;
  /// Of the whole matrix.
  std::int64_t depth;
  /// Weights come from memory, so those that lie this far ahead are fetched meanwhile.
  std::int64_t ahead;
  Finish finish;
  /// Bands share that work. This is how far each gets in a step along the depth.
  std::int64_t pace = 0;
};

/// Takes each band in turn through all of the columns. It leaves out the finish's function.
void multiply_block(Piece piece, std::int64_t columns);

}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
