#include "actors/cluster/transport/gauge.hpp"

#include "actors/cluster/transport/link.hpp"

namespace troupe::actors {

protocol::Probe Gauge::next_probe() {
  protocol::Probe probe{Tensor::zeros(DType::uint8, {bytes_})};
  sent_ = TimePoint::clock::now();
  return probe;
}

std::optional<ir::LinkSpeed> Gauge::take_echo() {
  constexpr int enough_empty_probes = 8;
  constexpr std::int64_t first_bytes = 64 << 10;
  // A link may let a burst through at more than its rate, and TCP starts slowly.
  constexpr double long_enough = 0.02;
  const double seconds = std::chrono::duration<double>(TimePoint::clock::now() - sent_).count();
  if (bytes_ == 0) {
    round_trip_ = std::min(round_trip_, seconds);
    if (++empty_probes_ == enough_empty_probes) bytes_ = first_bytes;
    return std::nullopt;
  }
  const double sending = std::max(seconds - round_trip_, seconds / 4);
  const double rate = static_cast<double>(bytes_) / sending;
  const double rate_before = std::exchange(last_rate_, rate);
  // One probe that takes long may only have met a busy machine. So two must agree.
  const bool is_sure =
      sending > long_enough + 4 * round_trip_ && rate < 2 * rate_before && rate_before < 2 * rate;
  if (is_sure || std::cmp_greater_equal(bytes_, link_window))
    return ir::LinkSpeed{rate, round_trip_ / 2};
  bytes_ *= 4;
  return std::nullopt;
}

}  // namespace troupe::actors
