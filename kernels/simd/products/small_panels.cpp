// Products of float32 rows with weights that are decoded as they are read.

#include "kernels/simd/products/small_panels.hpp"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/small_panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

using Kind = PanelFormat::Kind;

/// Weights come from memory, so those that lie so many bytes ahead are fetched meanwhile.
constexpr std::int64_t fetched_ahead = 4096;

HWY_INLINE void fetch_ahead_of(const void* weights) {
  __builtin_prefetch(static_cast<const char*>(weights) + fetched_ahead, 0, 2);
}

/// Of two addresses in different buffers. It serves only for fetching ahead.
std::int64_t floats_between(const float* from, const float* to) {
  return (std::bit_cast<std::int64_t>(to) - std::bit_cast<std::int64_t>(from)) / 4;
}

// These two call `visit(k, vector, weights)` for each depth from `top` to `bottom`, and for so many
// vectors of columns, from the first of a panel on.

template <class Half, int vectors, class Visit>
HWY_INLINE void decode_halves(const SmallPanels& panels, std::int64_t top, std::int64_t bottom,
                              const Visit& visit) {
  const hn::Rebind<Half, FloatTag> halves;
  const Half* row = reinterpret_cast<const Half*>(panels.words) + top * panel;
  for (std::int64_t k = top; k < bottom; ++k, row += panel) {
    HWY_UNROLL(4)
    for (int vector = 0; vector < vectors; ++vector) {
      const Half* const from =
          row + vector / panel_vectors * (2 * panels.panel_words) + vector % panel_vectors * lanes;
      if (vector % 2 == 0) fetch_ahead_of(from);
      visit(k, vector, widened(hn::Load(halves, from)));
    }
  }
}

template <int bits, int vectors, class Visit>
HWY_INLINE void decode_codes(const SmallPanels& panels, std::int64_t top, std::int64_t bottom,
                             const Visit& visit) {
  const hn::RebindToSigned<FloatTag> integers;
  const PanelFormat& format = panels.format;
  const auto place = [&](const float* row, int vector) {
    return row + vector / panel_vectors * panels.panel_words + vector % panel_vectors * lanes;
  };
  for (std::int64_t k = top, block = top / format.block; k < bottom; ++block) {
    const float* row = panels.words + block * format.block_words() * panel;
    Tile<1, vectors> scales;
    Tile<1, vectors> zeros;
    scales.each([&](Floats& scale, int /*row*/, int vector) HWY_ATTR {
      const float* const from = place(row + format.code_words() * panel, vector);
      fetch_ahead_of(from);
      scale = hn::Load(floats, from);
      zeros.at(0, vector) = splat(1 << (bits - 1));
      if (format.has_zeros) zeros.at(0, vector) += hn::Load(floats, from + panel);
    });
    row += (k - block * format.block) * bits / 32 * panel;
    for (const std::int64_t end = std::min(bottom, (block + 1) * format.block); k < end;
         row += panel) {
      Tile<1, vectors> words;
      words.each([&](Floats& word, int /*row*/, int vector) HWY_ATTR {
        fetch_ahead_of(place(row, vector));
        word = hn::Load(floats, place(row, vector));
      });
      HWY_UNROLL(8)
      for (int shift = 0; shift < 32; shift += bits, ++k) {
        words.each([&](Floats& word, int /*row*/, int vector) HWY_ATTR {
          const auto code = hn::ShiftRightSame(hn::BitCast(integers, word), shift) &
                            hn::Set(integers, (1 << bits) - 1);
          visit(k, vector,
                (hn::ConvertTo(floats, code) - zeros.at(0, vector)) * scales.at(0, vector));
        });
      }
    }
  }
}

template <Kind kind>
struct Decoding {
  /// A few rows need so many vectors of sums to keep the CPU busy.
  static constexpr int wide = 4;

  template <int vectors, class Visit>
  static HWY_INLINE void decode(const SmallPanels& panels, std::int64_t top, std::int64_t count,
                                const Visit& visit) {
    if constexpr (kind == Kind::float16) {
      decode_halves<hwy::float16_t, vectors>(panels, top, top + count, visit);
    } else if constexpr (kind == Kind::bfloat16) {
      decode_halves<hwy::bfloat16_t, vectors>(panels, top, top + count, visit);
    } else {
      decode_codes<kind == Kind::codes4 ? 4 : 8, vectors>(panels, top, top + count, visit);
    }
  }

  template <int rows>
  static HWY_NOINLINE void in_registers(const Rows& slab, const SmallPanels& panels,
                                        std::int64_t top, const Finish& finish) {
    Tile<rows, wide> tile;
    tile.clear();
    std::array<const float*, rows> x;
    for (int row = 0; row < rows; ++row) x[row] = slab.starts[row] + slab.offset - top;
    const auto add_term = [&](std::int64_t k, int vector, Floats weights) HWY_ATTR {
      HWY_UNROLL(4)
      for (int row = 0; row < rows; ++row) {
        Floats& sum = tile.at(row, vector);
        sum = hn::MulAdd(hn::Set(floats, x[row][k]), weights, sum);
      }
    };
    Subtotals<rows, wide> subtotals;
    subtotals.in_runs(tile, top, top + slab.segment_length,
                      [&](std::int64_t from, std::int64_t to)
                          HWY_ATTR { decode<wide>(panels, from, to - from, add_term); });
    subtotals.add_to(tile);
    tile.store(finish, 0, 0, wide * lanes);
  }

  static HWY_NOINLINE void into(float* room, const SmallPanels& panels, std::int64_t top,
                                std::int64_t count) {
    decode<panel_vectors>(panels, top, count,
                          [&](std::int64_t k, int vector, Floats weights) HWY_ATTR {
                            hn::Store(weights, floats, room + (k - top) * panel + vector * lanes);
                          });
  }

  static void multiply(const Rows& rows, SmallPanels panels, std::int64_t columns,
                       const Finish& finish, float* room) {
    static constexpr auto few = [] {
      if constexpr (lanes == 16)
        return std::array{&in_registers<1>, &in_registers<2>, &in_registers<3>, &in_registers<4>};
      else
        return std::array{&in_registers<1>, &in_registers<2>};
    }();
    for (std::int64_t left = 0, count = 0; left < columns; left += count) {
      const bool is_few = rows.count <= std::ssize(few) && left + wide * lanes <= columns;
      count = is_few ? wide * lanes : std::min(panel, columns - left);
      const Finish part = finish.from(0, left);
      for_each_slab(rows, part, [&](const Rows& slab, std::int64_t top, const Finish& sums) {
        if (is_few) return few[rows.count - 1](slab, panels, top, sums);
        into(room, panels, top, slab.segment_length);
        // The bands fetch what is to be decoded next.
        const std::int64_t next =
            panels.panel_words * (top + slab.segment_length) / rows.segment_length;
        multiply_block(
            {slab, room, slab.segment_length, floats_between(room, panels.words + next), sums},
            count);
      });
      apply_function(part, rows.count, count);
      panels.words += (count + panel - 1) / panel * panels.panel_words;
    }
  }
};

void multiply_decoded(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                      const Finish& finish, float* room) {
  const Kind kind = panels.format.kind;
  (kind == Kind::float16    ? Decoding<Kind::float16>::multiply
   : kind == Kind::bfloat16 ? Decoding<Kind::bfloat16>::multiply
   : kind == Kind::codes4 ? Decoding<Kind::codes4>::multiply
                          : Decoding<Kind::codes8>::multiply)(rows, panels, columns, finish, room);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(multiply_decoded);

void multiply_decoding(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                       const Finish& finish, float* room) {
  HWY_DYNAMIC_DISPATCH(multiply_decoded)(rows, panels, columns, finish, room);
}

}  // namespace troupe::kernels::cpu::simd
#endif
