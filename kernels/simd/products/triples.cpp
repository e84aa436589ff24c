#include "kernels/simd/products/triples.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/triples.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/products/triples-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// A scaled row starts with these: the sum of `-x0 x1`, what the row was divided by, and whether it
/// is so extreme that it must be multiplied plainly. Its chunks follow.
enum Header : std::uint8_t { term_word, factor_word, plain_word };
constexpr std::int64_t header_words = 16;

constexpr std::int64_t row_room = TriplePanels::row_room;
constexpr int tallest = lanes == 16 ? 10 : 2;

/// A power of two near the root of `square`, from 2^-63 to 2^64.
HWY_INLINE float power_near_root(float square) {
  const std::uint32_t exponent = std::bit_cast<std::uint32_t>(square) >> 23 & 0xFFU;
  return std::bit_cast<float>((exponent + 128) / 2 << 23);
}

HWY_INLINE void scale_row(const float* x, const float* factors, std::int64_t length, float* row) {
  float* const first = row + header_words;
  float* to = first;
  Tile<1, 3> squares;
  squares.clear();
  Floats terms = hn::Zero(floats);
  const auto scale_chunk = [&](const auto& load) HWY_ATTR {
    Tile<1, 3> thirds;
    thirds.each([&](Floats& part, int /*row*/, int third) HWY_ATTR {
      part = load(x, third) * load(factors, third);
      hn::Store(part, floats, to + third * lanes);
      squares.at(0, third) = hn::MulAdd(part, part, squares.at(0, third));
    });
    terms = hn::NegMulAdd(thirds.at(0, 0), thirds.at(0, 1), terms);
    to += 3 * lanes;
  };
  std::int64_t top = 0;
  for (; top + 3 * lanes <= length; top += 3 * lanes) {
    scale_chunk([&](const float* from, int third)
                    HWY_ATTR { return hn::LoadU(floats, from + top + third * lanes); });
  }
  if (const Chunk rest(top, length); rest.length > 0) {
    scale_chunk([&](const float* from, int third) HWY_ATTR {
      return hn::LoadN(floats, from + rest.start_of(third), rest.length_of(third));
    });
  }
  const float square =
      hn::ReduceSum(floats, squares.at(0, 0) + squares.at(0, 1) + squares.at(0, 2)) *
      (1 / static_cast<float>(length));
  const float factor = power_near_root(square);
  const float unit = 1 / factor;
  Floats bits = hn::Zero(floats);
  for (float* at = first; at < to; at += lanes) {
    const Floats part = hn::Load(floats, at);
    bits = hn::Or(bits, part);
    hn::Store(part * hn::Set(floats, unit), floats, at);
  }
  const bool is_zero = hn::AllTrue(floats, bits == hn::Zero(floats));
  const bool is_moderate = square > 0x1p-60F && square < 0x1p60F;
  row[term_word] = hn::ReduceSum(floats, terms) * unit * unit;
  row[factor_word] = is_zero ? 0 : factor;
  row[plain_word] = is_zero || is_moderate ? 0 : 1;
}

/// Some scaled rows, and one slab of the strips that they meet.
struct Slab {
  const float* rows;
  /// Of the first strip: its factors, and its part of this slab.
  const float* factors;
  const float* weights;
  std::int64_t strip_words;
  std::int64_t triples;
  Finish finish;
  /// As in a `Piece`.
  std::int64_t ahead = 0;
  std::int64_t pace = 0;
  std::int64_t top = 0;
};

template <bool is_plain>
HWY_INLINE Floats add_triple(Tile<1, 3>& x, Floats w0, Floats w1, Floats w2, Floats sum) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (!is_plain) {
    // Left to itself, g++ moves the sums between registers, which costs half of the gain.
    auto raw = sum.raw;
    decltype(raw) a;
    decltype(raw) b;
    asm volatile(
        "vaddps %3, %7, %1; vaddps %4, %6, %2; vfmadd231ps %5, %8, %0; vfmadd231ps %1, %2, %0"
        : "+v"(raw), "=&v"(a), "=&v"(b)
        : "v"(x.at(0, 0).raw), "v"(x.at(0, 1).raw), "v"(x.at(0, 2).raw), "v"(w0.raw), "v"(w1.raw),
          "v"(w2.raw));
    return {raw};
  }
#endif
  sum = hn::MulAdd(x.at(0, 2), w2, sum);
  if constexpr (is_plain) return hn::MulAdd(x.at(0, 1), w1, hn::MulAdd(x.at(0, 0), w0, sum));
  return hn::MulAdd(x.at(0, 0) + w1, x.at(0, 1) + w0, sum);
}

/// One of the vectors of several strips side by side.
HWY_INLINE Floats vector_at(const float* words, std::int64_t strip_words, int vector) {
  return hn::Load(floats, words + vector / 2 * strip_words + vector % 2 * lanes);
}

/// Where a tile has got to in a slab.
struct Cursor {
  const float* chunk;
  const float* weights;
  const float* upcoming;
};

template <bool is_plain, int rows, int vectors>
HWY_INLINE void add_chunk(Tile<rows, vectors>& tile, const Slab& slab, Cursor& at,
                          std::int64_t triples) {
  const std::int64_t strip_words = slab.strip_words;
  const std::int64_t pace = slab.pace;
  HWY_UNROLL(1)
  for (const float* next = at.chunk; next < at.chunk + triples; ++next, at.weights += 3 * strip) {
    if constexpr (vectors <= 2) {
      HWY_UNROLL(3)
      for (int third = 0; third < 3; ++third, at.upcoming += pace)
        __builtin_prefetch(at.upcoming, 0, 2);
    }
    Tile<1, 3> x;
    tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
      if (vector == 0) {
        x.each([&](Floats& each, int /*row*/, int third)
                   HWY_ATTR { each = hn::Set(floats, next[row * row_room + third * lanes]); });
      }
      const auto w = [&](int third) HWY_ATTR {
        return vector_at(at.weights + third * strip, strip_words, vector);
      };
      sum = add_triple<is_plain>(x, w(0), w(1), w(2), sum);
    });
  }
  at.chunk += 3 * lanes;
}

template <int rows, int vectors, bool is_plain = false>
HWY_NOINLINE void multiply_tiles(const Slab& slab, std::int64_t column, std::int64_t end) {
  // Summing in stretches of so many triples halves the error, and brings it down to a plain
  // product's.
  constexpr std::int64_t stretch = 48;
  const float* const first = slab.rows + slab.top * row_room;
  const auto header = [&](int row, Header word)
                          HWY_ATTR { return hn::Set(floats, first[row * row_room + word]); };
  HWY_ALIGN std::array<float, lanes * rows * vectors> totals;
  const auto total_of = [&](int row, int vector) {
    return &totals[(row * vectors + vector) * lanes];
  };
  for (; column < end; column += vectors * lanes) {
    const std::int64_t start = column / strip * slab.strip_words;
    Cursor at{first + header_words, slab.weights + start + strip,
              slab.weights + start + slab.ahead};
    Tile<rows, vectors> tile;
    tile.expect(slab.finish, slab.top, column);
    tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
      sum = is_plain ? hn::Zero(floats)
                     : vector_at(slab.weights + start, slab.strip_words, vector) +
                           header(row, term_word);
    });
    for (std::int64_t done = 0; done < slab.triples;) {
      tile.each([&](Floats& sum, int row, int vector)
                    HWY_ATTR { hn::Store(sum, floats, total_of(row, vector)); });
      // This keeps the totals out of the registers, which the loop needs.
      asm volatile("" : "+m"(totals));
      tile.clear();
      for (const std::int64_t last = std::min(done + stretch, slab.triples); done < last;
           done += lanes)
        add_chunk<is_plain>(tile, slab, at, std::min(lanes, last - done));
      tile.each([&](Floats& sum, int row, int vector)
                    HWY_ATTR { sum += hn::Load(floats, total_of(row, vector)); });
    }
    tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
      // Adding zero keeps a factor of zero from giving minus zero.
      sum = hn::MulAdd(sum * vector_at(slab.factors + start, slab.strip_words, vector),
                       header(row, factor_word), hn::Zero(floats));
    });
    tile.store(slab.finish, slab.top, column, end);
  }
}

using TileFunction = void (*)(const Slab&, std::int64_t, std::int64_t);

/// `wide` takes whole strips, and `narrow` a last one that has only a vector.
void multiply_strips(const Slab& slab, std::int64_t column, std::int64_t end, TileFunction wide,
                     TileFunction narrow) {
  const std::int64_t edge = (end - 1) % strip < lanes ? end / strip * strip : end;
  if (column < edge) wide(slab, column, edge);
  if (edge < end) narrow(slab, edge, end);
}

void multiply_band(const Slab& slab, std::int64_t rows, std::int64_t column, std::int64_t end) {
  static constexpr auto tiles = []<int... index>(std::integer_sequence<int, index...> /*all*/) {
    return std::array{
        std::array<TileFunction, 2>{multiply_tiles<index + 1, 2>, multiply_tiles<index + 1, 1>}...};
  }(std::make_integer_sequence<int, tallest>());
  bool has_plain = false;
  for (std::int64_t row = slab.top; row < slab.top + rows; ++row)
    has_plain |= slab.rows[row * row_room + plain_word] != 0;
  if (has_plain && rows == 1) {
    return multiply_strips(slab, column, end, multiply_tiles<1, 2, true>,
                           multiply_tiles<1, 1, true>);
  }
  if (has_plain) {
    for (Slab row = slab; row.top < slab.top + rows; ++row.top) multiply_band(row, 1, column, end);
    return;
  }
  // A few rows have too few sums in a strip to keep the CPU busy, so they take several at once.
  const auto run_wide = [&]<int height, int vectors>() {
    const std::int64_t edge = end - (end - column) % (vectors * lanes);
    multiply_tiles<height, vectors>(slab, std::exchange(column, edge), edge);
  };
  if (rows == 1) run_wide.operator()<1, 8>();
  if (rows == 2) run_wide.operator()<2, 4>();
  if (column < end) multiply_strips(slab, column, end, tiles[rows - 1][0], tiles[rows - 1][1]);
}

/// Takes each band in turn through a block of columns, while the next block is fetched.
void multiply_bands(Slab& slab, const Bands& bands, std::int64_t column, std::int64_t end) {
  slab.top = 0;
  slab.ahead = (end - column + strip - 1) / strip * slab.strip_words;
  slab.pace = std::min(lanes, (strip + bands.count - 1) / bands.count);
  for (std::int64_t index = 0; index < bands.count; ++index) {
    const std::int64_t height = bands.height(index);
    multiply_band(slab, height, column, end);
    slab.top += height;
    slab.ahead += 3 * slab.pace * slab.triples;
  }
}

void multiply_in_triples(const Rows& rows, const TriplePanels& matrix, std::int64_t columns,
                         const Finish& finish, float* room) {
  // The function waits for long rows, though not until they have left the cache.
  constexpr std::int64_t long_row = 256;
  const std::int64_t slab_depth = matrix.slab_depth();
  const Bands bands(rows.count, tallest);
  Slab slab{room, matrix.words, matrix.words + strip, matrix.column_words() * strip, 0, finish};
  for (std::int64_t top = 0; top < matrix.depth; top += slab_depth) {
    const std::int64_t length = std::min(slab_depth, matrix.depth - top);
    const bool is_last = top + length == matrix.depth;
    for (std::int64_t row = 0; row < rows.count; ++row) {
      scale_row(stretch_of(rows, row, top, length, room + rows.count * row_room),
                matrix.row_factors + top, length, room + row * row_room);
    }
    slab.triples = (length + 2) / 3;
    slab.finish.clips = finish.clips && is_last;
    const std::int64_t width =
        rows.count <= 2 ? long_row
                        : std::max<std::int64_t>(block_floats / length / strip, 1) * strip;
    for (std::int64_t done = 0, finished = 0; done < columns;) {
      const std::int64_t end = std::min(done + width, columns);
      multiply_bands(slab, bands, std::exchange(done, end), end);
      if (!is_last || (done < finished + long_row && done < columns)) continue;
      apply_function(finish.from(0, finished), rows.count, done - finished);
      finished = done;
    }
    slab.weights += (1 + 3 * slab.triples) * strip;
    slab.finish = slab.finish.adding_to_y();
  }
}

bool has_spare_adders() {
#if HWY_TARGET == HWY_AVX3
  // That is Zen 5 and later. Intel's cores add and multiply wide vectors on the same ports.
  return __builtin_cpu_is("amd") != 0 && __builtin_cpu_supports("avx512vp2intersect") != 0;
#else
  return false;
#endif
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(has_spare_adders);
HWY_EXPORT(multiply_in_triples);

bool gains_by_triples() { return HWY_DYNAMIC_DISPATCH(has_spare_adders)(); }

void multiply_triples(const Rows& rows, const TriplePanels& matrix, std::int64_t columns,
                      const Finish& finish, float* room) {
  HWY_DYNAMIC_DISPATCH(multiply_in_triples)(rows, matrix, columns, finish, room);
}

}  // namespace troupe::kernels::cpu::simd
#endif
