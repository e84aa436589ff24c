#pragma once

// Softmax and normalisation. A team of threads takes a row: one warp, or a block of 32 warps.

#include "kernels/cuda/device/teams.cuh"

namespace troupe::kernels::cuda::device {

/// One thread's share of a row. Each pass reads it again, from the cache.
template <class T, int width, int team>
class Row {
 public:
  using Real = Wide<T>;
  using Elements = Pack<T, width>;

  explicit Row(const RowArguments& arguments)
      : number(thread_number() / team),
        packs_(arguments.length / width),
        x_(static_cast<const Elements*>(arguments.x) + number * packs_),
        y_(static_cast<Elements*>(arguments.y) + number * packs_) {}

  template <class Term, class Combination>
  Real fold(Real value, const Term& term, const Combination& combine) const {
    for (Int at = threadIdx.x % team; at < packs_; at += team) {
      const Elements pack = x_[at];
#pragma unroll
      for (int lane = 0; lane < width; ++lane)
        value = combine(value, term(widen(pack.lanes[lane])));
    }
    return combine_across<team>(value, combine);
  }

  template <class Term>
  Real sum(const Term& term) const {
    return fold(0, term, [](Real a, Real b) { return a + b; });
  }

  /// Writes `formula(x) * scale + bias`. Either of those rows may be null.
  template <class Formula>
  void write(const Formula& formula, const void* scale = nullptr,
             const void* bias = nullptr) const {
    for (Int at = threadIdx.x % team; at < packs_; at += team) {
      Elements pack = x_[at];
      const Elements factors = scale != nullptr ? static_cast<const Elements*>(scale)[at] : pack;
      const Elements shifts = bias != nullptr ? static_cast<const Elements*>(bias)[at] : pack;
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        Real value = formula(widen(pack.lanes[lane]));
        if (scale != nullptr) value *= widen(factors.lanes[lane]);
        if (bias != nullptr) value += widen(shifts.lanes[lane]);
        pack.lanes[lane] = narrow<T>(value);
      }
      y_[at] = pack;
    }
  }

  const Int number;

 private:
  const Int packs_;
  const Elements* const x_;
  Elements* const y_;
};

template <class T, int width, int team, bool logarithmic, bool nan_as_zero>
void softmax(const RowArguments& arguments) {
  using Real = Wide<T>;
  const Row<T, width, team> row(arguments);
  if (row.number >= arguments.rows) return;
  const Real peak = row.fold(
      -infinity<Real>(), [](Real x) { return x; }, [](Real a, Real b) { return maximum(a, b); });
  // For a logarithm the peaks, which give 1 each, are counted apart, so that powers far below 1 are
  // not rounded away.
  const Real total =
      row.sum([&](Real x) -> Real { return logarithmic && x - peak == 0 ? 0 : exp(x - peak); });
  const Real peaks = logarithmic ? row.sum([&](Real x) -> Real { return x == peak ? 1 : 0; }) : 0;
  const Real factor = logarithmic ? log1p(total + (peaks - 1)) : 1 / total;
  row.write([&](Real x) -> Real {
    if (nan_as_zero && total != total) return 0;
    return logarithmic ? x - peak - factor : exp(x - peak) * factor;
  });
}

template <class T, int width, int team, bool centres>
void normalise(const RowArguments& arguments) {
  using Real = Wide<T>;
  const Row<T, width, team> row(arguments);
  if (row.number >= arguments.rows) return;
  const auto length = static_cast<Real>(arguments.length);
  const Real mean = centres ? row.sum([](Real x) { return x; }) / length : 0;
  const Real variance = row.sum([&](Real x) { return (x - mean) * (x - mean); }) / length;
  const Real inverse_deviation = 1 / sqrt(variance + arguments.epsilon);
  row.write([&](Real x) { return (x - mean) * inverse_deviation; }, arguments.scale,
            arguments.bias);
  if (arguments.means != nullptr && threadIdx.x % team == 0) {
    static_cast<Real*>(arguments.means)[row.number] = mean;
    static_cast<Real*>(arguments.inverse_deviations)[row.number] = inverse_deviation;
  }
}

}  // namespace troupe::kernels::cuda::device
