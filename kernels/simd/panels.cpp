#include "kernels/simd/panels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// `sum + a * b`, or for pairs of bfloat16 the sum of both products.
template <bool is_paired>
HWY_INLINE Floats add_product(Floats a, Floats b, Floats sum) {
  if constexpr (!is_paired) return hn::MulAdd(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  // Highway has this only in a later target, which would add a third to the time of a build.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
  return sum + hn::WidenMulPairwiseAdd(floats, hn::BitCast(halves, a), hn::BitCast(halves, b));
#endif
}

template <bool is_paired, bool streams = false>
struct Multiply {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Piece& piece, std::int64_t column, std::int64_t end) {
    if constexpr (!streams && rows == band && vectors > 1) {
      if (piece.finish.streams)
        return Multiply<is_paired, true>::template run<rows, vectors>(piece, column, end);
    }
    for (; column < end; column += vectors * lanes) {
      Tile<rows, vectors> tile;
      tile.clear();
      tile.template expect<is_paired>(piece.finish, piece.top, column);
      const float* weights = piece.weights + column * piece.depth;
      const float* upcoming = weights + piece.ahead;
      const std::int64_t top = piece.rows.offset;
      const std::int64_t bottom = top + piece.rows.segment_length;
      Subtotals<rows, vectors> subtotals;
      for (std::int64_t segment = 0; segment < piece.rows.segments; ++segment) {
        const float* const* const starts = piece.rows.starts + segment * piece.rows.count;
        const auto add = [&](std::int64_t from, std::int64_t to) HWY_ATTR {
          add_terms(tile, piece, starts, from, to, weights, upcoming);
        };
        // The rounding of bfloat16 operands is far greater than that of their sum.
        if constexpr (is_paired)
          add(top, bottom);
        else
          subtotals.in_runs(tile, top, bottom, add);
      }
      subtotals.add_to(tile);
      tile.template store<is_paired>(piece.finish, piece.top, column, end);
    }
  }

  template <int rows, int vectors>
  static HWY_INLINE void add_terms(Tile<rows, vectors>& tile, const Piece& piece,
                                   const float* const* starts, std::int64_t first, std::int64_t end,
                                   const float*& weights, const float*& upcoming) {
    const std::int64_t step = vectors < panel_vectors ? piece.row_words : panel;
    // Rows usually lie one after another, and those of the band after the next are fetched
    // meanwhile.
    const float* later =
        starts[0] + (piece.rows.segment_length * 2 + first - piece.rows.offset) * rows;
    HWY_UNROLL(2)
    for (std::int64_t k = first; k < end; ++k, weights += step, later += rows) {
      if constexpr (streams) __builtin_prefetch(later, 0, 2);
      if constexpr (vectors <= panel_vectors) {
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += piece.pace;
      }
      tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
        const float* const from =
            weights + vector / panel_vectors * panel * piece.depth + vector % panel_vectors * lanes;
        sum = add_product<is_paired>(hn::Set(floats, starts[row][k]), hn::Load(floats, from), sum);
      });
    }
  }
};

/// With one vector of columns, a band has too few sums to keep the CPU busy, and may be twice as
/// tall.
template <bool is_paired>
void multiply_band(const Piece& piece, std::int64_t rows, std::int64_t columns) {
  static constexpr auto tall = []<int... index>(std::integer_sequence<int, index...> /*all*/) {
    return std::array{&Multiply<is_paired>::template run<band + 1 + index, 1>...};
  }(std::make_integer_sequence<int, band>());
  rows > band ? tall[rows - band - 1](piece, 0, columns)
              : run_band<Multiply<is_paired>>(piece, rows, columns);
}

/// One to three rows have too few sums in a panel to keep the CPU busy, so they take several panels
/// at once. Returns how many columns that covered.
std::int64_t multiply_few_rows(const Rows& rows, const float* panels, std::int64_t columns,
                               const Finish& finish) {
  const std::int64_t depth = rows.segments * rows.segment_length;
  const auto run = [&]<int height, int vectors>() {
    const std::int64_t end = columns / (vectors * lanes) * (vectors * lanes);
    const auto multiply = rows.is_paired ? Multiply<true>::run<height, vectors>
                                         : Multiply<false>::run<height, vectors>;
    // The weights are read in the order in which they lie.
    const std::int64_t step = depth <= deepest_slab ? end : vectors * lanes;
    for (std::int64_t left = 0; left < end; left += step) {
      for_each_slab(rows, finish, [&](const Rows& slab, std::int64_t top, const Finish& sums) {
        multiply({slab, panels + top * panel, depth, 0, sums}, left, left + step);
      });
    }
    return end;
  };
  switch (rows.count) {
    case 1: return run.operator()<1, 8>();
    case 2: return run.operator()<2, 4>();
    case 3: return run.operator()<3, 4>();
    default: return 0;
  }
}

/// A block of columns, slab by slab.
void multiply_slabs(const Rows& rows, const float* panels, std::int64_t columns,
                    const Finish& finish) {
  const std::int64_t depth = rows.segments * rows.segment_length;
  const std::int64_t width = (columns + panel - 1) / panel * panel;
  for_each_slab(rows, finish, [&](const Rows& slab, std::int64_t top, const Finish& sums) {
    multiply_block(
        {slab, panels + top * panel, depth, slab.segments * slab.segment_length * width, sums},
        columns);
  });
}

void multiply_by_panels(const Rows& rows, const float* panels, std::int64_t columns,
                        const Finish& finish) {
  // The function waits for long rows, though not until they have left the cache.
  constexpr std::int64_t long_row = 256;
  const std::int64_t depth = rows.segments * rows.segment_length;
  if (depth == 0) return multiply_block({rows, panels, 0, 0, finish}, columns);
  const std::int64_t width = std::max<std::int64_t>(block_floats / depth / panel, 1) * panel;
  std::int64_t done = multiply_few_rows(rows, panels, columns, finish);
  for (std::int64_t finished = 0; finished < columns; finished = done) {
    while (done < std::min(finished + long_row, columns)) {
      const std::int64_t count = std::min(width, columns - done);
      multiply_slabs(rows, panels + done * depth, count, finish.from(0, done));
      done += count;
    }
    apply_function(finish.from(0, finished), rows.count, done - finished);
  }
}

struct Weigh {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Piece& piece, std::int64_t column, std::int64_t end) {
    for (; column < end; column += vectors * lanes) {
      Tile<rows, vectors> tile;
      tile.clear();
      const auto last = static_cast<std::size_t>(end - column - (vectors - 1) * lanes);
      last >= lanes ? add_segments<false>(tile, piece, column, last)
                    : add_segments<true>(tile, piece, column, last);
      tile.template store<true>(piece.finish, piece.top, column, end);
    }
  }

  template <bool is_short, int rows, int vectors>
  static HWY_INLINE void add_segments(Tile<rows, vectors>& tile, const Piece& piece,
                                      std::int64_t column, std::size_t last) {
    const float* weights = piece.weights + column * piece.depth;
    const float* const* starts = piece.rows.starts;
    for (std::int64_t segment = 0; segment < piece.depth; ++segment) {
      tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
        const Floats x =
            load_part<is_short>(starts[row] + column + vector * lanes, vector == vectors - 1, last);
        sum = hn::MulAdd(x, hn::LoadU(floats, weights + vector * lanes), sum);
      });
      weights += panel;
      starts += piece.rows.count;
    }
  }
};

void weigh_by_panels(const Rows& rows, const float* panels, const Finish& finish) {
  Piece piece{rows, panels, rows.segments, 0, finish};
  const Bands bands(rows.count);
  for (std::int64_t index = 0; index < bands.count; ++index) {
    const std::int64_t height = bands.height(index);
    run_band<Weigh>(piece, height, rows.segment_length);
    piece.rows.starts += height;
    piece.top += height;
  }
  apply_function(finish, rows.count, rows.segment_length);
}

void fill_panels(const float* matrix, std::int64_t row_stride, std::int64_t depth,
                 std::int64_t columns, float* panels) {
  // A few rows at a time, so that both sides are read and written in runs.
  constexpr std::int64_t height = 16;
  for (std::int64_t top = 0; top < depth; top += height) {
    for (std::int64_t left = 0; left < columns; left += panel) {
      for (std::int64_t row = top; row < std::min(top + height, depth); ++row) {
        const float* const from = matrix + row * row_stride + left;
        float* const to = panels + left * depth + row * panel;
        left + panel <= columns ? hwy::CopyBytes<panel * sizeof(float)>(from, to)
                                : hwy::CopyBytes(from, to, (columns - left) * sizeof(float));
      }
    }
  }
}

void round_to_pairs(const Rows& rows, float* pairs, std::int64_t stride) {
  const std::int64_t length = rows.segment_length;
  for (std::int64_t row = 0; row < rows.count; ++row, pairs += stride) {
    auto* to = reinterpret_cast<std::uint16_t*>(pairs);
    for (std::int64_t segment = 0; segment < rows.segments; ++segment, to += length) {
      const float* const x = rows.starts[segment * rows.count + row] + rows.offset;
      if (length < lanes) {
        const Floats all = hn::LoadN(floats, x, length);
        store_narrow(all, all, to, lanes);
        continue;
      }
      std::int64_t at = 0;
      for (; at + 2 * lanes <= length; at += 2 * lanes)
        store_narrow(hn::LoadU(floats, x + at), hn::LoadU(floats, x + at + lanes), to + at,
                     2 * lanes);
      if (at == length) continue;
      const std::int64_t middle = std::min(at + lanes, length);
      store_narrow(hn::LoadN(floats, x + at, middle - at),
                   hn::LoadN(floats, x + middle, length - middle), to + at, 2 * lanes);
    }
  }
}

void round_panel_to_pairs(const float* plain, std::int64_t depth, float* pairs) {
  for (std::int64_t row = 0; row < depth; row += 2, plain += 2 * panel, pairs += panel) {
    for (std::int64_t at = 0; at < panel; at += lanes) {
      const Floats next = row + 1 < depth ? hn::Load(floats, plain + panel + at) : hn::Zero(floats);
      hn::Store(paired(hn::Load(floats, plain + at), next), floats, pairs + at);
    }
  }
}

std::array<std::int64_t, 2> widths() { return {lanes, panel}; }

}  // namespace

void multiply_block(Piece piece, std::int64_t columns) {
  const Bands bands(piece.rows.count, columns <= lanes ? 2 * band : band);
  piece.pace = (piece.row_words + bands.count - 1) / bands.count;
  for (std::int64_t index = 0; index < bands.count; ++index) {
    const std::int64_t height = bands.height(index);
    piece.rows.is_paired ? multiply_band<true>(piece, height, columns)
                         : multiply_band<false>(piece, height, columns);
    piece.rows.starts += height;
    piece.ahead += piece.rows.segments * piece.rows.segment_length * piece.pace;
    piece.top += height;
  }
}

}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(widths);
HWY_EXPORT(round_to_pairs);
HWY_EXPORT(round_panel_to_pairs);
HWY_EXPORT(fill_panels);
HWY_EXPORT(multiply_by_panels);
HWY_EXPORT(weigh_by_panels);

std::int64_t vector_width() { return HWY_DYNAMIC_DISPATCH(widths)()[0]; }
std::int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(widths)()[1]; }

void copy_to_panels(const float* matrix, std::int64_t row_stride, std::int64_t depth,
                    std::int64_t columns, float* panels) {
  HWY_DYNAMIC_DISPATCH(fill_panels)(matrix, row_stride, depth, columns, panels);
}

void pair_up(const Rows& rows, float* pairs, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(round_to_pairs)(rows, pairs, stride);
}

void pair_up_panel(const float* panel, std::int64_t depth, float* pairs) {
  HWY_DYNAMIC_DISPATCH(round_panel_to_pairs)(panel, depth, pairs);
}

void multiply_panels(const Rows& rows, const float* panels, std::int64_t columns,
                     const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_by_panels)(rows, panels, columns, finish);
}

void weigh_segments(const Rows& rows, const float* panels, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(weigh_by_panels)(rows, panels, finish);
}

}  // namespace troupe::kernels::cpu::simd
#endif
