#include "actors/pipeline/batching/evidence.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/dtypes.hpp"

namespace troupe::actors {
namespace {

/// Which kinds of number there are among some.
class Spread {
 public:
  void add(double value) {
    kinds_ |= !std::isfinite(value) ? 1U : value < 0 ? 2U : value > 0 ? 4U : 8U;
    if (std::isfinite(value)) largest_ = std::max(largest_, std::abs(value));
  }
  void add(const Spread& other) {
    kinds_ |= other.kinds_;
    largest_ = std::max(largest_, other.largest_);
  }

  double largest() const { return largest_; }
  /// Magnitudes count in steps of four times.
  std::size_t profile() const {
    return largest_ > 0 ? kinds_ + 16 * (static_cast<std::size_t>(std::ilogb(largest_)) / 2)
                        : kinds_;
  }

 private:
  unsigned kinds_ = 0;
  double largest_ = 0;
};

Spread spread_of(const Tensor& tensor) {
  Spread spread;
  if (tensor.dtype() == DType::string) return spread;
  for (const double value : to_doubles(tensor)) spread.add(value);
  return spread;
}

void mix_into(std::size_t& profile, std::size_t trait) { profile = profile * 1'000'003 + trait; }

std::size_t octave_of(std::int64_t length) {
  return std::bit_width(static_cast<std::uint64_t>(length));
}

}  // namespace

std::vector<std::size_t> profiles_of(std::span<const Arguments> items,
                                     const std::vector<Type>& padded, bool with_neighbors) {
  std::vector<std::size_t> profiles(items.size(),
                                    with_neighbors ? octave_of(std::ssize(items)) : 0);
  for (std::size_t input = 0; input < padded.size(); ++input) {
    const std::optional<Shape>& whole = padded[input].shape;
    if (!whole) continue;
    Spread all;
    for (auto profile = profiles.begin(); const Arguments& item : items) {
      const Tensor& given = item[input].tensor();
      for (std::size_t axis = 0; axis < given.rank(); ++axis) {
        mix_into(*profile, octave_of(given.shape()[axis]));
        mix_into(*profile, octave_of((*whole)[axis] - given.shape()[axis]));
      }
      const Spread own = spread_of(given);
      all.add(own);
      mix_into(*profile++, own.profile());
    }
    if (!with_neighbors) continue;
    for (std::size_t& profile : profiles) mix_into(profile, all.profile());
  }
  return profiles;
}

bool are_all_equal(std::span<const Arguments> items) {
  const auto is_same = [](const Value& a, const Value& b) {
    return !a.is_tensor() || a.tensor() == b.tensor();
  };
  return std::ranges::all_of(
      items, [&](const Arguments& item) { return std::ranges::equal(item, items[0], is_same); });
}

bool differs_by_rounding(const Tensor& batched, const Tensor& alone, Precision precision) {
  if (batched.shape() != alone.shape() || !is_floating(alone.dtype())) return batched == alone;
  const bool is_coarse = precision != Precision::f32 || bit_width(alone.dtype()) < 32;
  const double tolerance = (is_coarse ? 1e-2 : 1e-4) * spread_of(alone).largest();
  return std::ranges::equal(to_doubles(batched), to_doubles(alone), [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
  });
}

}  // namespace troupe::actors
