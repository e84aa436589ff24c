// A tile of sums that stays in registers. Highway includes this file once for each instruction
// set, hence the toggling guard.

#if defined(TROUPE_SIMD_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TROUPE_SIMD_TILE_INL
#undef TROUPE_SIMD_TILE_INL
#else
#define TROUPE_SIMD_TILE_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/panels.hpp"
#include "support/prefetch.hpp"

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

HWY_INLINE Floats floats_at(const float* from, std::int64_t count) {
  return count == lanes ? hn::LoadU(floats, from) : hn::LoadN(floats, from, count);
}

HWY_INLINE void store_floats(Floats x, float* to, std::int64_t count) {
  count == lanes ? hn::StoreU(x, floats, to) : hn::StoreN(x, floats, to, count);
}

/// Rounds to bfloat16. The first vector's elements come first.
HWY_INLINE Floats narrowed(Floats first, Floats second) {
#if HWY_TARGET == HWY_AVX3
  // Pairs are made only on a CPU that has this.
  Floats both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both.raw) : "v"(first.raw), "v"(second.raw));
  return both;
#else
  const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
  return hn::BitCast(floats, hn::OrderedDemote2To(halves, first, second));
#endif
}

/// Only a CPU with AVX-512 multiplies pairs, so the others get no code for images of bfloat16.
inline constexpr bool has_narrow_images = HWY_TARGET == HWY_AVX3;

/// As `load_part`, from bfloat16.
template <bool is_short>
HWY_INLINE Floats load_part(const std::uint16_t* from, bool is_last, std::size_t count) {
  const hn::Rebind<std::uint16_t, FloatTag> halves;
  const auto bits = is_short && is_last ? hn::LoadN(halves, from, count) : hn::LoadU(halves, from);
  return hn::BitCast(floats,
                     hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<FloatTag>(), bits)));
}

/// Rounds up to two vectors to bfloat16, and stores the first `count` elements.
HWY_INLINE void store_narrow(Floats first, Floats second, std::uint16_t* to, std::size_t count) {
  const hn::Repartition<std::uint16_t, FloatTag> halves;
  const auto bits = hn::BitCast(halves, narrowed(first, second));
  if (count == lanes) return hn::StoreU(hn::LowerHalf(bits), hn::Half<decltype(halves)>(), to);
  count == 2 * lanes ? hn::StoreU(bits, halves, to) : hn::StoreN(bits, halves, to, count);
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

  HWY_INLINE Floats& at(int row, int vector) { return sums_[row * vectors + vector]; }

  HWY_INLINE void clear() {
    each([](Floats& sum, int /*row*/, int /*vector*/) HWY_ATTR { sum = hn::Zero(floats); });
  }

  /// Has the CPU fetch what `store` will read and write.
  template <bool may_narrow = false>
  static HWY_INLINE void expect(const Finish& finish, std::int64_t top, std::int64_t column) {
    if (!finish.streams) return;
    const auto fetch = [&]<class T>(const T* row) {
      constexpr int line = 64 / sizeof(T);
      HWY_UNROLL(8)
      for (int at = 0; at < vectors * lanes; at += line) prefetch_line(row + column + at);
    };
    if constexpr (may_narrow && has_narrow_images) {
      const auto fetch_all = [&](const std::uint16_t* halves) {
        each_row([&](int row) { fetch(halves + (top + row) * finish.stride); });
      };
      if (finish.narrow_residual != nullptr && finish.narrow_residual != finish.narrow_y)
        fetch_all(finish.narrow_residual);
      if (finish.narrow_y != nullptr) return fetch_all(finish.narrow_y);
    }
    each_row([&](int row) { fetch(finish.y_of(top + row)); });
    if (finish.has_residual() && finish.residual_of(top) != finish.y_of(top))
      each_row([&](int row) { fetch(finish.residual_of(top + row)); });
  }

  /// Does `finish`, from the row `top` and from `column` on. Only the last vector may pass `end`.
  /// It leaves out the function, unless the result is narrow.
  template <bool may_narrow = false>
  HWY_INLINE void store(const Finish& finish, std::int64_t top, std::int64_t column,
                        std::int64_t end) {
    constexpr bool narrows = may_narrow && has_narrow_images;
    const auto last = static_cast<std::size_t>(end - column - (vectors - 1) * lanes);
    last >= lanes ? store_part<false, narrows>(finish, top, column, lanes)
                  : store_part<true, narrows>(finish, top, column, last);
  }

  /// Applies the function of `finish`, for sums that will not be stored as they are.
  HWY_INLINE void activate(const Finish& finish) {
    if (finish.function == nullptr) return;
    HWY_ALIGN std::array<float, lanes * rows * vectors> room;
    const auto place = [&](int row, int vector) { return &room[(row * vectors + vector) * lanes]; };
    each([&](Floats& sum, int row, int vector)
             HWY_ATTR { hn::Store(sum, floats, place(row, vector)); });
    finish.function({room.data(), {room.data()}, {}, std::ssize(room), finish.parameters});
    each([&](Floats& sum, int row, int vector)
             HWY_ATTR { sum = hn::Load(floats, place(row, vector)); });
  }

 private:
  template <class Visit>
  static HWY_INLINE void each_row(const Visit& visit) {
    HWY_UNROLL(12)
    for (int row = 0; row < rows; ++row) visit(row);
  }

  HWY_INLINE void store_as_pairs(std::uint16_t* to, std::int64_t stride, std::size_t last) {
    each([&](Floats& sum, int row, int vector) HWY_ATTR {
      if (vector % 2 != 0) return;
      const int next = std::min(vector + 1, vectors - 1);
      store_narrow(sum, at(row, next), to + row * stride + vector * lanes,
                   (next - vector) * lanes + (next == vectors - 1 ? last : lanes));
    });
  }

  template <bool is_short, bool may_narrow>
  HWY_INLINE void store_part(const Finish& finish, std::int64_t top, std::int64_t column,
                             std::size_t last) {
    const auto add = [&](const auto* terms, int row) HWY_ATTR {
      HWY_UNROLL(8)
      for (int vector = 0; vector < vectors; ++vector) {
        sums_[row * vectors + vector] +=
            load_part<is_short>(terms + column + vector * lanes, vector == vectors - 1, last);
      }
    };
    const std::int64_t stride = finish.stride;
    if (finish.bias != nullptr) each_row([&](int row) HWY_ATTR { add(finish.bias, row); });
    if (finish.has_residual())
      each_row([&](int row) HWY_ATTR { add(finish.residual_of(top + row), row); });
    if (may_narrow && finish.narrow_residual != nullptr)
      each_row([&](int row) HWY_ATTR { add(finish.narrow_residual + (top + row) * stride, row); });
    if (finish.clips) {
      const Floats least = hn::Set(floats, finish.least);
      const Floats most = hn::Set(floats, finish.most);
      each([&](Floats& sum, int /*row*/, int /*vector*/)
               HWY_ATTR { sum = clipped(sum, least, most); });
    }
    if (may_narrow && finish.narrow_y != nullptr) {
      activate(finish);
      return store_as_pairs(finish.narrow_y + top * stride + column, stride, last);
    }
    std::array<float*, rows> ys;
    each_row([&](int row) { ys[row] = finish.y_of(top + row) + column; });
    each([&](Floats& sum, int row, int vector) HWY_ATTR {
      float* const to = ys[row] + vector * lanes;
      if (is_short && vector == vectors - 1) return hn::StoreN(sum, floats, to, last);
      hn::StoreU(sum, floats, to);
    });
  }

  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
  Floats sums_[rows * vectors];
};

/// Rounding error grows with the length of a running sum, and some models magnify it a hundredfold.
/// This sets a tile's sums aside after each run of terms, so that they start again from zero.
template <int rows, int vectors>
class Subtotals {
 public:
  /// Calls `add(from, to)` for each run from `first` to `end`. It must add those terms to `tile`.
  /// Runs end at fixed places, so leaving out zeros at either end changes no bit of a sum.
  template <class Add>
  HWY_INLINE void in_runs(Tile<rows, vectors>& tile, std::int64_t first, std::int64_t end,
                          const Add& add) {
    if (terms_ >= run_length) set_aside(tile);
    while (true) {
      const std::int64_t last = std::min((first | (run_length - 1)) + 1, end);
      add(first, last);
      terms_ += last - first;
      if (last == end) return;
      set_aside(tile);
      first = last;
    }
  }

  HWY_INLINE void add_to(Tile<rows, vectors>& tile) {
    if (is_empty_) return;
    tile.each([&](Floats& sum, int row, int vector)
                  HWY_ATTR { sum += hn::Load(floats, place(row, vector)); });
  }

 private:
  static constexpr std::int64_t run_length = 128;

  HWY_INLINE float* place(int row, int vector) { return &sums_[(row * vectors + vector) * lanes]; }

  HWY_INLINE void set_aside(Tile<rows, vectors>& tile) {
    add_to(tile);
    tile.each([&](Floats& sum, int row, int vector)
                  HWY_ATTR { hn::Store(sum, floats, place(row, vector)); });
    tile.clear();
    is_empty_ = false;
    terms_ = 0;
  }

  HWY_ALIGN std::array<float, lanes * rows * vectors> sums_;
  bool is_empty_ = true;
  std::int64_t terms_ = 0;
};

/// Applies the function of `finish` to what has been stored.
inline void apply_function(const Finish& finish, std::int64_t rows, std::int64_t columns) {
  if (finish.function == nullptr || finish.narrow_y != nullptr) return;
  if (finish.ys == nullptr && columns == finish.stride) columns *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    float* const y = finish.y_of(row);
    finish.function({y, {y}, {}, columns, finish.parameters});
  }
}

/// Every band passes over a block of weights while that stays in the second-level cache, beside the
/// next block. A block is several shallow panels, or a slab of a deep one.
inline constexpr std::int64_t block_floats = slab_floats / 2;
inline constexpr std::int64_t deepest_slab = slab_floats / panel;

/// Calls `visit(slab, top, finish)` for each slab of the depth: whole segments, or a part of one.
/// Each sums from zero and adds what came before, so the cuts fix the order of summation. A narrow
/// result cannot hold sums in between, and has one slab.
template <class Visit>
void for_each_slab(const Rows& rows, Finish sums, const Visit& visit) {
  const std::int64_t depth = rows.segments * rows.segment_length;
  if (depth <= deepest_slab || sums.narrow_y != nullptr) return visit(rows, 0, sums);
  const bool clips = sums.clips;
  for (std::int64_t top = 0, bottom = 0; top < depth; top = bottom) {
    const auto [segment, offset] = std::div(top, rows.segment_length);
    Rows slab = rows;
    slab.starts += segment * rows.count;
    slab.segments =
        std::clamp<std::int64_t>(deepest_slab / rows.segment_length, 1, rows.segments - segment);
    slab.segment_length = std::min(rows.segment_length - offset, deepest_slab);
    slab.offset += offset;
    bottom += slab.segments * slab.segment_length;
    sums.clips = clips && bottom == depth;
    visit(slab, top, sums);
    sums = sums.adding_to_y();
  }
}

/// `length` floats of a row, from `top` on. If they are in several segments, they are put together
/// in `room`, which has a vector to spare.
HWY_INLINE const float* stretch_of(const Rows& rows, std::int64_t row, std::int64_t top,
                                   std::int64_t length, float* room) {
  if (rows.segments == 1) return rows.starts[row] + rows.offset + top;
  auto [segment, offset] = top == 0 ? std::ldiv_t{} : std::ldiv(top, rows.segment_length);
  for (std::int64_t done = 0; done < length; ++segment, offset = 0) {
    const float* const from = rows.starts[segment * rows.count + row] + rows.offset + offset;
    const std::int64_t count = std::min(rows.segment_length - offset, length - done);
    if (count == length) return from;
    std::int64_t at = 0;
    for (; at + lanes <= count; at += lanes)
      hn::StoreU(hn::LoadU(floats, from + at), floats, room + done + at);
    if (at < count) hn::StoreU(hn::LoadN(floats, from + at, count - at), floats, room + done + at);
    done += count;
  }
  return room;
}

/// Rounds to bfloat16, and puts each element of `first` before its like in `second`.
HWY_INLINE Floats paired(Floats first, Floats second) {
  return narrowed(hn::InterleaveWholeLower(floats, first, second),
                  hn::InterleaveWholeUpper(floats, first, second));
}

/// Cuts rows into bands whose heights differ by one at most, so that none is too thin to be fast.
struct Bands {
  explicit Bands(std::int64_t rows, std::int64_t tallest = band)
      : count((rows + tallest - 1) / tallest), lower(rows / count), taller(rows % count) {}

  std::int64_t height(std::int64_t index) const { return index < taller ? lower + 1 : lower; }

  std::int64_t count;
  std::int64_t lower;
  std::int64_t taller;
};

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
  /// The first row's place in `finish`. Copying that for each band would wait for the last's
  /// stores.
  std::int64_t top = 0;
  /// From one row of a panel to the next. A lone panel may be narrower than the others.
  std::int64_t row_words = panel;
};

/// Computes a band, with `Kernel::run<rows, vectors>(piece, column, end)`.
template <class Kernel, class Part>
void run_band(const Part& piece, std::int64_t rows, std::int64_t columns) {
  static constexpr auto tiles = []<int... index>(std::integer_sequence<int, index...> /*all*/) {
    return std::array{
        &Kernel::template run<index / panel_vectors + 1, index % panel_vectors + 1>...};
  }(std::make_integer_sequence<int, band * panel_vectors>());
  const auto* const by_vectors = &tiles[(rows - 1) * panel_vectors];
  const std::int64_t whole = columns / panel * panel;
  if (whole > 0) by_vectors[panel_vectors - 1](piece, 0, whole);
  if (whole < columns) by_vectors[(columns - whole - 1) / lanes](piece, whole, columns);
}

/// Takes each band in turn through all of the columns. It leaves out the finish's function.
void multiply_block(Piece piece, std::int64_t columns);

}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
