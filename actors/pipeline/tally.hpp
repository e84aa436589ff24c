#pragma once

#include <array>

#include "troupe/pipeline.hpp"

namespace troupe::actors {

/// Durations, counted in bins that are each a sixteenth of an octave.
class Histogram {
 public:
  void add(std::chrono::nanoseconds duration) noexcept;
  StageCounters::Latency summary() const;

 private:
  static constexpr unsigned precision_bits = 4;

  std::chrono::nanoseconds percentile(std::uint64_t percent) const;

  std::array<std::uint64_t, (64 - precision_bits) << precision_bits> bins_{};
  std::uint64_t count_ = 0;
  std::chrono::nanoseconds longest_{};
};

/// What becomes of the items at a stage.
struct Tally {
  explicit Tally(std::size_t largest_batch) : batches(largest_batch + 1) {}

  StageCounters report(const std::string& name, std::size_t depth) const;

  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t dropped = 0;
  std::uint64_t expired = 0;
  std::uint64_t cancelled = 0;
  /// By size.
  std::vector<std::uint64_t> batches;
  Histogram latency;
};

}  // namespace troupe::actors
