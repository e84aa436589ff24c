#include "kernels/simd/products/int8.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "support/prefetch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/products/int8.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/integers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

/// Sums wait in the first-level cache: those of a band of the widest block, or of more bands that
/// are narrower.
constexpr std::int64_t widest_block = 256;
constexpr std::int64_t waiting_sums = 2 * band * widest_block;

/// From one row of those to the next.
HWY_INLINE std::int64_t sums_stride(std::int64_t columns) {
  return (columns + lanes - 1) / lanes * lanes;
}

/// Some rows, the weights that they meet, and where their sums go.
struct Int8Band {
  Rows rows;
  const float* weights;
  const std::int32_t* starts;
  float* sums;
  std::int64_t stride;
  /// As in a `Piece`.
  std::int64_t ahead = 0;
  std::int64_t pace = 0;
};

template <Int8Form form>
HWY_INLINE Floats add_dot(Integers x, Integers weights, Floats sum) {
  if constexpr (form == Int8Form::quads) return add_byte_products(x, weights, sum);
  const Integers products =
      form == Int8Form::shorts
          ? hn::WidenMulPairwiseAdd(integers, hn::BitCast(shorts, x), hn::BitCast(shorts, weights))
          : hn::WidenMulPairwiseAdd(integers, paired_byte_products(x, weights), hn::Set(shorts, 1));
  return hn::BitCast(floats, hn::BitCast(integers, sum) + products);
}

/// Runs `add(tile, column)` on tiles of integers from `column` up to `end`.
template <int rows, int vectors, class Add>
HWY_INLINE void sum_tiles(const Int8Band& part, std::int64_t column, std::int64_t end,
                          const Add& add) {
  for (; column < end; column += vectors * lanes) {
    Tile<rows, vectors> tile;
    tile.each([&](Floats& sum, int /*row*/, int vector) HWY_ATTR {
      sum = hn::BitCast(floats, hn::LoadU(integers, part.starts + column + vector * lanes));
    });
    add(tile, column);
    float* const sums = part.sums + column;
    const std::int64_t stride = part.stride;
    tile.each([&](Floats& sum, int row, int vector)
                  HWY_ATTR { hn::Store(sum, floats, sums + row * stride + vector * lanes); });
  }
}

template <Int8Form form>
struct Multiply {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Int8Band& part, std::int64_t first, std::int64_t end) {
    const Rows& x = part.rows;
    sum_tiles<rows, vectors>(part, first, end, [&](auto& tile, std::int64_t column) HWY_ATTR {
      const float* weights = part.weights + column * x.segments * x.segment_length;
      const float* upcoming = weights + part.ahead;
      const std::int64_t last = x.offset + x.segment_length;
      for (std::int64_t segment = 0; segment < x.segments; ++segment) {
        const float* const* const starts = x.starts + segment * x.count;
        HWY_UNROLL(1)
        for (std::int64_t k = x.offset; k < last; ++k, weights += panel, upcoming += part.pace) {
          __builtin_prefetch(upcoming, 0, 2);
          tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
            sum = add_dot<form>(word_at(starts[row] + k), words_at(weights + vector * lanes), sum);
          });
        }
      }
    });
  }
};

template <Int8Form form>
struct Weigh {
  template <int rows, int vectors>
  static HWY_NOINLINE void run(const Int8Band& part, std::int64_t first, std::int64_t end) {
    sum_tiles<rows, vectors>(part, first, end, [&](auto& tile, std::int64_t column) HWY_ATTR {
      const std::int64_t last = end - column - (vectors - 1) * lanes;
      last >= lanes ? add_segments(tile, part, column, lanes)
                    : add_segments(tile, part, column, last);
    });
  }

  /// The last vector has `last` channels.
  template <int rows, int vectors>
  static HWY_INLINE void add_segments(Tile<rows, vectors>& tile, const Int8Band& part,
                                      std::int64_t column, std::int64_t last) {
    const Rows& x = part.rows;
    const float* weights = part.weights + column * x.segments;
    const float* const* starts = x.starts;
    const std::int64_t first = column + 4 * x.offset;
    for (std::int64_t left = x.segments; left > 0; --left, weights += panel, starts += x.count) {
      tile.each([&](Floats& sum, int row, int vector) HWY_ATTR {
        const std::uint8_t* const pixel =
            reinterpret_cast<const std::uint8_t*>(starts[row]) + first;
        sum = add_dot<form>(bytes_at(pixel + vector * lanes, vector == vectors - 1 ? last : lanes),
                            words_at(weights + vector * lanes), sum);
      });
    }
  }
};

/// Takes sums through an `Int8Finish`, a few vectors of columns at a time.
class Finisher {
 public:
  HWY_INLINE explicit Finisher(const Int8Finish& finish)
      : f_(finish),
        first_(finish.rounding.value_or(Quantizer{1, 0})),
        of_residual_(finish.residual_quantizer),
        last_(finish.quantizer),
        unit_(1 / finish.quantizer.scale) {}

  HWY_INLINE void expect(std::int64_t top, std::int64_t rows, std::int64_t left,
                         std::int64_t columns) const {
    if (!f_.reals.streams) return;
    const auto fetch = [&](const auto* data) {
      if (data == nullptr) return;
      data += f_.offset + top * f_.stride + left;
      if (columns == f_.stride) return prefetch(data, rows * columns * sizeof *data);
      for (std::int64_t row = 0; row < rows; ++row)
        prefetch(data + row * f_.stride, columns * sizeof *data);
    };
    fetch(f_.residual);
    fetch(f_.reals.residual);
    fetch(f_.bytes);
    fetch(f_.reals.y);
  }

  HWY_NOINLINE void run(float* sums, std::int64_t top, std::int64_t rows, std::int64_t left,
                        std::int64_t columns) const {
    const std::int64_t start = f_.offset + top * f_.stride + left;
    const std::int64_t stride = sums_stride(columns);
    std::int64_t at = 0;
    for (; at + 4 * lanes <= columns; at += 4 * lanes)
      finish<4>(sums + at, stride, rows, left + at, start + at, lanes);
    for (; at + 2 * lanes <= columns; at += 2 * lanes)
      finish<2>(sums + at, stride, rows, left + at, start + at, lanes);
    for (; at < columns; at += lanes)
      finish<1>(sums + at, stride, rows, left + at, start + at, std::min(lanes, columns - at));
    if (f_.reals.function == nullptr) return;
    for (std::int64_t row = 0; row < rows; ++row, sums += stride) {
      const std::int64_t place = start + row * f_.stride;
      f_.reals.function({f_.bytes != nullptr ? sums : f_.reals.y + place,
                         {sums},
                         {},
                         columns,
                         f_.reals.parameters});
      if (f_.bytes != nullptr) quantize({sums, sums + columns}, f_.quantizer, f_.bytes + place);
    }
  }

 private:
  /// Each vector has `count` elements. If there is a function, the reals stay in `sums`.
  template <int vectors>
  HWY_INLINE void finish(float* sums, std::int64_t step, std::int64_t rows, std::int64_t left,
                         std::int64_t place, std::int64_t count) const {
    const auto of_column = [&](const float* terms, int vector) HWY_ATTR {
      return hn::LoadU(floats, terms + f_.column + left + vector * lanes);
    };
    Tile<3, vectors> terms;
    terms.each([&](Floats& term, int row, int vector) HWY_ATTR {
      term = of_column(row == 0 ? f_.scales : row == 1 ? f_.biases : f_.late_biases, vector);
    });
    const bool rounds = f_.rounding.has_value();
    // Bytes may alias anything, so these copies are what stays in registers.
    const Grid first = first_;
    const Grid of_residual = of_residual_;
    const Grid last = last_;
    const Floats unit = hn::Set(floats, unit_);
    const Floats least = hn::Set(floats, f_.reals.least);
    const Floats most = hn::Set(floats, f_.reals.most);
    const std::uint8_t* const byte_residual = f_.residual;
    const float* const real_residual = f_.reals.residual;
    const bool clips = f_.reals.clips;
    const bool waits = f_.reals.function != nullptr;
    std::uint8_t* const bytes = waits ? nullptr : f_.bytes;
    float* const y = f_.reals.y;
    const std::int64_t stride = f_.stride;

    for (; rows > 0; --rows, sums += step, place += stride) {
      Tile<1, vectors> values;
      const auto update = [&](const auto& change) HWY_ATTR {
        values.each([&](Floats& value, int /*row*/, int vector)
                        HWY_ATTR { change(value, vector, place + vector * lanes); });
      };
      update([&](Floats& value, int vector, std::int64_t /*at*/) HWY_ATTR {
        value = hn::MulAdd(hn::ConvertTo(floats, words_at(sums + vector * lanes)),
                           terms.at(0, vector), terms.at(1, vector));
      });
      if (rounds) {
        update([&](Floats& value, int vector, std::int64_t /*at*/) HWY_ATTR {
          value = hn::MulAdd(hn::Round(first.saturated(value)), first.scale, terms.at(2, vector));
        });
      }
      if (byte_residual != nullptr) {
        update([&](Floats& value, int /*vector*/, std::int64_t at) HWY_ATTR {
          value = hn::MulAdd(of_residual.steps_of(bytes_at(byte_residual + at, count)),
                             of_residual.scale, value);
        });
      } else if (real_residual != nullptr) {
        update([&](Floats& value, int /*vector*/, std::int64_t at)
                   HWY_ATTR { value += floats_at(real_residual + at, count); });
      }
      if (clips) {
        update([&](Floats& value, int /*vector*/, std::int64_t /*at*/)
                   HWY_ATTR { value = clipped(value, least, most); });
      }
      if (bytes != nullptr) {
        update([&](Floats& value, int /*vector*/, std::int64_t /*at*/) HWY_ATTR { value *= unit; });
        last.store(values, bytes + place, count);
        continue;
      }
      update([&](Floats& value, int vector, std::int64_t at)
                 HWY_ATTR { store_floats(value, waits ? sums + vector * lanes : y + at, count); });
    }
  }

  const Int8Finish& f_;
  Grid first_;
  Grid of_residual_;
  Grid last_;
  float unit_;
};

/// Takes each band in turn through a block of columns, whose weights stay in the cache.
template <class Kernel>
void run_blocks(const Rows& rows, const float* panels, std::int64_t depth, std::int64_t columns,
                const Int8Finish& finish, bool slides) {
  HWY_ALIGN std::array<float, waiting_sums> sums;
  const Finisher finisher(finish);
  const Bands bands(rows.count);
  const std::int64_t width = std::clamp(block_floats / depth / panel * panel, panel, widest_block);
  for (std::int64_t left = 0; left < columns; left += width) {
    const std::int64_t count = std::min(width, columns - left);
    const std::int64_t stride = sums_stride(count);
    Int8Band part{
        rows,   panels + left * depth, finish.starts + finish.column + left,   sums.data(),
        stride, width * depth,         (panel + bands.count - 1) / bands.count};
    if (slides) part.rows.offset += left / 4;
    for (std::int64_t index = 0, top = 0, finished = 0; index < bands.count; ++index) {
      const std::int64_t height = bands.height(index);
      finisher.expect(top, height, left, count);
      part.sums = &sums[(top - finished) * stride];
      run_band<Kernel>(part, height, count);
      top += height;
      part.rows.starts += height;
      part.ahead += depth * part.pace;
      if (top < rows.count && (top + band - finished) * stride <= waiting_sums) continue;
      finisher.run(sums.data(), finished, top - finished, left, count);
      finished = top;
    }
  }
}

/// VNNI comes only with vectors of 256 bits or more.
constexpr Int8Form quads = lanes >= 8 ? Int8Form::quads : Int8Form::shorts;

void multiply_words(Int8Form form, const Rows& rows, const float* panels, std::int64_t columns,
                    const Int8Finish& finish) {
  const auto run = form == Int8Form::quads    ? run_blocks<Multiply<quads>>
                   : form == Int8Form::shorts ? run_blocks<Multiply<Int8Form::shorts>>
                                              : run_blocks<Multiply<Int8Form::narrow_quads>>;
  run(rows, panels, rows.segments * rows.segment_length, columns, finish, false);
}

void weigh_bytes(Int8Form form, const Rows& rows, const float* panels, std::int64_t channels,
                 const Int8Finish& finish) {
  if (form == Int8Form::quads)
    return run_blocks<Weigh<quads>>(rows, panels, rows.segments, channels, finish, true);
  run_blocks<Weigh<Int8Form::shorts>>(rows, panels, rows.segments, channels, finish, true);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(multiply_words);
HWY_EXPORT(weigh_bytes);

void multiply_int8(Int8Form form, const Rows& rows, const float* panels, std::int64_t columns,
                   const Int8Finish& finish) {
  HWY_DYNAMIC_DISPATCH(multiply_words)(form, rows, panels, columns, finish);
}

void weigh_int8(Int8Form form, const Rows& rows, const float* panels, std::int64_t channels,
                const Int8Finish& finish) {
  HWY_DYNAMIC_DISPATCH(weigh_bytes)(form, rows, panels, channels, finish);
}

}  // namespace troupe::kernels::cpu::simd
#endif
