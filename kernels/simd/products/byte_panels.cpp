// Products of codes with activations that are rounded to int8, block by block.
//
// Columns lie in the lanes, so nothing is summed across a register. A word of four unsigned codes
// meets a word of four signed activations. The middle code is taken off through the block's sum of
// activations, and the scales are applied once for each block.

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/simd/products/small_panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/byte_panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/integers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// The words that follow a block's bytes: its scale, its sum times minus the middle code as an
/// integer, and its sum as a float.
enum Summary : std::uint8_t { scale_word, start_word, sum_word };

bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#else
  return false;
#endif
}

/// Without VNNI, a pair of products of whole bytes could overflow its 16 bits.
bool suits_bytes(const PanelFormat& format) {
  // The sums of a longer block could overflow, and one scale would be too coarse for it.
  constexpr std::int64_t longest_block = 1024;
  return lanes >= 8 && format.has_codes() && format.block <= longest_block &&
         (format.code_bits() == 4 || has_vnni());
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

HWY_INLINE void round_each(const float* x, std::int64_t blocks, const PanelFormat format,
                           float* words) {
  // A word of 4-bit codes has the even depths in its low nibbles, and the odd ones in its high.
  HWY_ALIGN static constexpr std::array<std::int32_t, 16> evens_first{0, 2,  4,  6,  1, 3,  5,  7,
                                                                      8, 10, 12, 14, 9, 11, 13, 15};
  const auto order =
      hn::IndicesFromVec(floats, format.code_bits() == 4 ? hn::Load(integers, evens_first.data())
                                                         : hn::Iota(integers, 0));
  const hn::Rebind<std::int8_t, FloatTag> bytes;
  const std::int64_t length = format.block;
  // A block is a multiple of 8, so only the last of its vectors may be half full.
  const auto load = [&](std::int64_t at) HWY_ATTR {
    return at + lanes <= length ? hn::LoadU(floats, x + at) : hn::LoadN(floats, x + at, 8);
  };
  for (; blocks > 0; --blocks, x += length, words += rounded_block_words(format)) {
    // As integers, magnitudes are in the same order, and NaN lies beyond infinity.
    Integers peaks = hn::Zero(integers);
    for (std::int64_t at = 0; at < length; at += lanes)
      peaks = hn::Max(peaks, hn::BitCast(integers, hn::Abs(load(at))));
    const Floats peak = hn::BitCast(floats, hn::MaxOfLanes(integers, peaks));
    const Floats factor = hn::IfThenElseZero(peak > splat(1e-35), splat(127) / peak);
    Integers sums = hn::Zero(integers);
    for (std::int64_t at = 0; at < length; at += lanes) {
      const Integers rounded =
          hn::NearestIntInRange(integers, hn::TableLookupLanes(load(at), order) * factor);
      sums += rounded;
      // The spare half of a last vector falls on the summary, which is written afterwards.
      hn::StoreU(hn::DemoteTo(bytes, rounded), bytes, reinterpret_cast<std::int8_t*>(words) + at);
    }
    const std::int32_t sum = hn::ReduceSum(integers, sums);
    float* const summary = words + length / 4;
    summary[scale_word] = hn::GetLane(peak) * (1.0F / 127);
    summary[start_word] =
        std::bit_cast<float>(0U - (static_cast<std::uint32_t>(sum) << (format.code_bits() - 1)));
    summary[sum_word] = static_cast<float>(sum);
  }
}

void round_blocks(const float* x, std::int64_t blocks, const PanelFormat& format, float* words) {
  // With the usual size as a constant, its loops unroll.
  format.block == 32 ? round_each(x, blocks, {format.kind, 32}, words)
                     : round_each(x, blocks, format, words);
}

/// Adds four products of bytes to each lane of `sums`. Without VNNI, those are two sums of 16 bits.
template <bool with_vnni>
HWY_INLINE Floats add_products(Integers codes, Integers activations, Floats sums) {
  if constexpr (with_vnni) return add_byte_products(codes, activations, sums);
  return hn::BitCast(floats, hn::BitCast(shorts, sums) + paired_byte_products(codes, activations));
}

/// Weights come from memory, so the next are fetched meanwhile. The bands share that work.
struct Upcoming {
  template <int vectors>
  HWY_INLINE void fetch() {
    HWY_UNROLL(4)
    for (int vector = 0; vector < vectors; ++vector) __builtin_prefetch(next + vector * lanes);
    next += vectors * pace;
  }

  const float* next;
  /// How many floats it gets further for each vector that is multiplied.
  std::int64_t pace;
};

template <int bits, bool with_vnni>
struct ByteProduct {
  /// A tile has sums of floats and of integers, and without VNNI of pairs too.
  static constexpr int tallest = with_vnni ? 6 : 4;
  static constexpr int vectors_for(int rows) {
    return 2 * rows <= tallest ? panel_vectors : panel_vectors / 2;
  }

  /// `dots` holds integers, whatever its type says.
  template <int rows, int vectors>
  static HWY_INLINE void add_words(Tile<rows, vectors>& dots, const float* const* starts,
                                   std::int64_t& at, const float*& weights, std::int64_t count,
                                   Upcoming& upcoming) {
    for (; count > 0; --count, weights += panel, at += 8 / bits) {
      upcoming.fetch<vectors>();
      HWY_UNROLL(2)
      for (int half = 0; half < 8 / bits; ++half) {
        Tile<1, vectors> codes;
        codes.each([&](Floats& each, int /*row*/, int vector) HWY_ATTR {
          Integers word = hn::BitCast(integers, hn::Load(floats, weights + vector * lanes));
          if (half == 1) word = hn::ShiftRight<4>(word);
          each = hn::BitCast(floats, bits == 4 ? word & hn::Set(integers, 0x0F0F0F0F) : word);
        });
        dots.each([&](Floats& dot, int row, int vector) HWY_ATTR {
          dot = add_products<with_vnni>(hn::BitCast(integers, codes.at(0, vector)),
                                        word_at(starts[row] + at + half), dot);
        });
      }
    }
  }

  /// For so many vectors of columns within one panel.
  template <int rows, int vectors>
  static HWY_NOINLINE Upcoming run(const Rows& band, const float* weights,
                                   const PanelFormat& format, const Finish& finish,
                                   std::int64_t column, std::int64_t end, Upcoming upcoming) {
    std::array<const float*, rows> starts;
    for (int row = 0; row < rows; ++row) starts[row] = band.starts[row];
    const std::int64_t code_words = format.code_words();
    const std::int64_t byte_words = format.block / 4;
    const bool has_zeros = format.has_zeros;
    Tile<rows, vectors> sums;
    sums.clear();
    for (std::int64_t at = 0; at < band.segment_length; at += 3) {
      Tile<rows, vectors> dots;
      dots.each([&](Floats& dot, int row, int /*vector*/)
                    HWY_ATTR { dot = hn::Set(floats, starts[row][at + byte_words + start_word]); });
      if constexpr (with_vnni) {
        add_words(dots, starts.data(), at, weights, code_words, upcoming);
      } else {
        // 16 bits hold the products of four words.
        for (std::int64_t rest = code_words; rest > 0; rest -= 4) {
          Tile<rows, vectors> pairs;
          pairs.clear();
          add_words(pairs, starts.data(), at, weights, std::min<std::int64_t>(rest, 4), upcoming);
          dots.each([&](Floats& dot, int row, int vector) HWY_ATTR {
            const Integers wide = hn::WidenMulPairwiseAdd(
                integers, hn::BitCast(shorts, pairs.at(row, vector)), hn::Set(shorts, 1));
            dot = hn::BitCast(floats, hn::BitCast(integers, dot) + wide);
          });
        }
      }
      dots.each([&](Floats& dot, int /*row*/, int /*vector*/)
                    HWY_ATTR { dot = hn::ConvertTo(floats, hn::BitCast(integers, dot)); });
      upcoming.fetch<vectors>();
      if (has_zeros) {
        upcoming.fetch<vectors>();
        dots.each([&](Floats& dot, int row, int vector) HWY_ATTR {
          dot = hn::NegMulAdd(hn::Load(floats, weights + panel + vector * lanes),
                              hn::Set(floats, starts[row][at + sum_word]), dot);
        });
      }
      sums.each([&](Floats& sum, int row, int vector) HWY_ATTR {
        sum = hn::MulAdd(dots.at(row, vector) * hn::Load(floats, weights + vector * lanes),
                         hn::Set(floats, starts[row][at + scale_word]), sum);
      });
      weights += has_zeros ? 2 * panel : panel;
    }
    sums.store(finish, 0, column, end);
    return upcoming;
  }

  /// One band of rows, for the columns of one panel.
  template <int rows>
  static void run_panel(const Rows& band, const float* weights, const PanelFormat& format,
                        const Finish& finish, std::int64_t columns, Upcoming& upcoming) {
    constexpr int vectors = vectors_for(rows);
    std::int64_t left = 0;
    for (; left + (vectors - 1) * lanes < columns; left += vectors * lanes)
      upcoming = run<rows, vectors>(band, weights + left, format, finish, left, columns, upcoming);
    for (; left < columns; left += lanes)
      upcoming = run<rows, 1>(band, weights + left, format, finish, left, columns, upcoming);
  }

  static void multiply(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                       const Finish& finish) {
    static constexpr auto by_height =
        []<int... index>(std::integer_sequence<int, index...> /*all*/) {
          return std::array{&run_panel<index + 1>...};
        }(std::make_integer_sequence<int, tallest>());
    const Bands bands(rows.count, tallest);
    // A few rows read a panel once and in order. More take several passes.
    const std::int64_t ahead = 2 * rows.count <= tallest ? 2048 : panels.panel_words;
    const float* weights = panels.words;
    for (std::int64_t left = 0; left < columns; left += panel, weights += panels.panel_words) {
      const std::int64_t count = std::min(panel, columns - left);
      Rows band = rows;
      Upcoming upcoming{weights + ahead, (lanes + bands.count - 1) / bands.count};
      for (std::int64_t index = 0; index < bands.count; band.starts += bands.height(index++)) {
        by_height[bands.height(index) - 1](band, weights, panels.format,
                                           finish.from(band.starts - rows.starts, left), count,
                                           upcoming);
      }
      apply_function(finish.from(0, left), rows.count, count);
    }
  }
};

void multiply_rounded(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                      const Finish& finish) {
#if HWY_TARGET == HWY_AVX3
  if (has_vnni()) {
    return (panels.format.code_bits() == 4
                ? ByteProduct<4, true>::multiply
                : ByteProduct<8, true>::multiply)(rows, panels, columns, finish);
  }
#endif
  ByteProduct<4, false>::multiply(rows, panels, columns, finish);
}

#else

// No format suits bytes here, so nothing calls these.
void round_blocks(const float* /*x*/, std::int64_t /*blocks*/, const PanelFormat& /*format*/,
                  float* /*words*/) {}
void multiply_rounded(const Rows& /*rows*/, const SmallPanels& /*panels*/, std::int64_t /*columns*/,
                      const Finish& /*finish*/) {}

#endif

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(suits_bytes);
HWY_EXPORT(round_blocks);
HWY_EXPORT(multiply_rounded);

bool multiplies_bytes(const PanelFormat& format) {
  return HWY_DYNAMIC_DISPATCH(suits_bytes)(format);
}

void round_to_bytes(const float* x, std::int64_t blocks, const PanelFormat& format, float* words) {
  HWY_DYNAMIC_DISPATCH(round_blocks)(x, blocks, format, words);
}

void multiply_bytes(const Rows& rows, const SmallPanels& panels, std::int64_t columns,
                    const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_rounded)(rows, panels, columns, finish);
}

}  // namespace troupe::kernels::cpu::simd
#endif
