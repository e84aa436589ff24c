// Vector functions that training spends its time in.

#include <limits>

#include "kernels/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/training.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace troupe::kernels::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Updates `count` elements from `at` on, which are a vector or less.
template <class T>
HWY_INLINE void update_vector(const ir::UpdateRule& rule, const UpdateRow& row, std::size_t at,
                              std::size_t count) {
  const hn::ScalableTag<T> d;
  const bool is_whole = count == hn::Lanes(d);
  const auto number = [&](double value) HWY_ATTR { return hn::Set(d, static_cast<T>(value)); };
  const auto load = [&](const void* data) HWY_ATTR {
    const T* const first = static_cast<const T*>(data) + at;
    return is_whole ? hn::LoadU(d, first) : hn::LoadN(d, first, count);
  };
  const auto store = [&](std::size_t index, auto value) HWY_ATTR {
    T* const first = static_cast<T*>(row.fresh[index]) + at;
    is_whole ? hn::StoreU(value, d, first) : hn::StoreN(value, d, first, count);
  };
  // The state of a weight that gets no gradient decays into subnormals, which are very slow.
  const auto store_state = [&](std::size_t index, auto value) HWY_ATTR {
    store(index, hn::IfThenZeroElse(hn::Abs(value) < number(std::numeric_limits<T>::min()), value));
  };
  // Comparisons rather than Min and Max, so that NaN comes through.
  const auto clipped = [&](auto value) HWY_ATTR {
    const auto limit = number(rule.clip);
    return hn::IfThenElse(hn::Abs(value) > limit, hn::CopySign(limit, value), value);
  };

  const auto weight = load(row.old[0]);
  const auto gradient = load(row.gradient) * number(rule.rescale);
  const auto pull = weight * number(rule.decay);
  const auto rate = number(rule.rate);
  if (rule.kind == ir::UpdateRule::Kind::adam) {
    const auto slope = clipped(gradient + pull);
    const auto mean = load(row.old[1]) * number(rule.beta1) + slope * number(1 - rule.beta1);
    const auto variance =
        load(row.old[2]) * number(rule.beta2) + slope * slope * number(1 - rule.beta2);
    store(0,
          weight * number(rule.shrink) - rate * mean / (hn::Sqrt(variance) + number(rule.epsilon)));
    store_state(1, mean);
    store_state(2, variance);
  } else if (rule.kind == ir::UpdateRule::Kind::adagrad) {
    const auto slope = clipped(gradient);
    const auto history = load(row.old[1]) + slope * slope;
    store(0, weight - rate * slope / hn::Sqrt(history + number(rule.epsilon)));
    store_state(1, history);
  } else if (row.old[1] != nullptr) {
    const auto velocity = load(row.old[1]) * number(rule.beta1) - rate * (clipped(gradient) + pull);
    store(0, weight + velocity);
    store_state(1, velocity);
  } else {
    store(0, weight - rate * (clipped(gradient) + pull));
  }
}

// They are taken by value, so that the compiler knows that no store changes them.
template <class T>
void update_elements(const ir::UpdateRule rule, const UpdateRow row) {
  const std::size_t lanes = hn::Lanes(hn::ScalableTag<T>());
  auto at = static_cast<std::size_t>(row.first);
  const auto last = static_cast<std::size_t>(row.last);
  for (; at + lanes <= last; at += lanes) update_vector<T>(rule, row, at, lanes);
  if (at < last) update_vector<T>(rule, row, at, last - at);
}

void update_row(DType dtype, const ir::UpdateRule& rule, const UpdateRow& row) {
  dtype == DType::float32 ? update_elements<float>(rule, row) : update_elements<double>(rule, row);
}

/// Computes `vectors` vectors of columns, of which the last has `rest`, with each sum in a
/// register.
template <class T, std::size_t vectors>
HWY_INLINE void add_columns(const RowSum& sum, std::size_t column, std::size_t rest) {
  const hn::ScalableTag<T> d;
  const std::size_t lanes = hn::Lanes(d);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array would drop the vector type's attributes.
  hn::Vec<hn::ScalableTag<T>> totals[vectors];
  for (auto& total : totals) total = hn::Zero(d);
  for (std::int64_t term = 0; term < sum.count; ++term) {
    const T* const row = static_cast<const T*>(sum.table) + sum.rows[term] * sum.length + column;
    const auto factor = hn::Set(d, sum.factors ? static_cast<const T*>(sum.factors)[term] : T{1});
    HWY_UNROLL(4)
    for (std::size_t v = 0; v < vectors; ++v) {
      const auto part = rest == lanes ? hn::LoadU(d, row + v * lanes) : hn::LoadN(d, row, rest);
      totals[v] = hn::MulAdd(factor, part, totals[v]);
    }
  }
  for (std::size_t v = 0; v < vectors; ++v) {
    hn::StoreN(totals[v], d, static_cast<T*>(sum.out) + column + v * lanes, rest);
  }
}

template <class T>
void add_all_columns(const RowSum sum) {
  const std::size_t lanes = hn::Lanes(hn::ScalableTag<T>());
  const auto length = static_cast<std::size_t>(sum.length);
  std::size_t column = 0;
  for (; column + 4 * lanes <= length; column += 4 * lanes) add_columns<T, 4>(sum, column, lanes);
  for (; column < length; column += lanes) {
    add_columns<T, 1>(sum, column, HWY_MIN(lanes, length - column));
  }
}

void add_picked_rows(DType dtype, const RowSum& sum) {
  dtype == DType::float32 ? add_all_columns<float>(sum) : add_all_columns<double>(sum);
}

/// For `count` channels from `channel` on, which are a vector or less.
template <class T>
HWY_INLINE void reward_in_window(const PooledSample& sample, std::size_t window,
                                 std::size_t channel, std::size_t count) {
  const hn::ScalableTag<T> d;
  const bool is_whole = count == hn::Lanes(d);
  const auto load = [&](const void* data, std::int64_t offset) HWY_ATTR {
    const T* const first = static_cast<const T*>(data) + offset + channel;
    return is_whole ? hn::LoadU(d, first) : hn::LoadN(d, first, count);
  };
  const std::span pixels(sample.pixels + sample.starts[window],
                         sample.pixels + sample.starts[window + 1]);
  auto peak = hn::Set(d, -std::numeric_limits<T>::infinity());
  for (const std::int64_t pixel : pixels) peak = hn::Max(peak, load(sample.x, pixel));
  auto unspent = load(sample.dy, static_cast<std::int64_t>(window) * sample.channels);
  for (const std::int64_t pixel : pixels) {
    const auto loses = load(sample.x, pixel) < peak;
    const auto total = load(sample.dx, pixel) + hn::IfThenZeroElse(loses, unspent);
    unspent = hn::IfThenElseZero(loses, unspent);
    T* const place = static_cast<T*>(sample.dx) + pixel + channel;
    is_whole ? hn::StoreU(total, d, place) : hn::StoreN(total, d, place, count);
  }
}

template <class T>
void reward_in_windows(const PooledSample sample) {
  const std::size_t lanes = hn::Lanes(hn::ScalableTag<T>());
  const auto channels = static_cast<std::size_t>(sample.channels);
  for (std::size_t window = 0; window + 1 < sample.starts.size(); ++window) {
    std::size_t channel = 0;
    for (; channel + lanes <= channels; channel += lanes)
      reward_in_window<T>(sample, window, channel, lanes);
    if (channel < channels) reward_in_window<T>(sample, window, channel, channels - channel);
  }
}

void reward_in_sample(DType dtype, const PooledSample& sample) {
  dtype == DType::float32 ? reward_in_windows<float>(sample) : reward_in_windows<double>(sample);
}

}  // namespace
}  // namespace troupe::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace troupe::kernels::cpu::simd {

HWY_EXPORT(update_row);
HWY_EXPORT(add_picked_rows);
HWY_EXPORT(reward_in_sample);

void update(DType dtype, const ir::UpdateRule& rule, const UpdateRow& row) {
  HWY_DYNAMIC_DISPATCH(update_row)(dtype, rule, row);
}

void add_rows(DType dtype, const RowSum& sum) { HWY_DYNAMIC_DISPATCH(add_picked_rows)(dtype, sum); }

void reward_maxima(DType dtype, const PooledSample& sample) {
  HWY_DYNAMIC_DISPATCH(reward_in_sample)(dtype, sample);
}

}  // namespace troupe::kernels::cpu::simd
#endif
