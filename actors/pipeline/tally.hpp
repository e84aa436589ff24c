#pragma once

#include <array>
#include <deque>

#include "troupe/pipeline.hpp"

namespace troupe::actors {

/// Durations, counted in bins that are each a sixteenth of an octave.
class Histogram {
 public:
  void add(std::chrono::nanoseconds duration) noexcept;
  std::uint64_t count() const { return count_; }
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

/// The ways that items have come through a pipeline, as a tree. Path 0 is the empty one.
class Paths {
 public:
  /// `path` and then `stage`. If there is no room for another, it is `path` itself.
  std::size_t extend(std::size_t path, std::size_t stage);
  std::size_t longer(std::size_t one, std::size_t other) const {
    return nodes_[other].stages.size() > nodes_[one].stages.size() ? other : one;
  }
  void note_result(std::size_t path, std::chrono::nanoseconds latency) noexcept {
    nodes_[path].latency.add(latency);
  }

  /// `names` are those of the stages.
  std::vector<PathCounters> report(const std::vector<std::string>& names) const;
  void reset() noexcept;

 private:
  struct Node {
    std::vector<std::size_t> stages{};
    /// By the next stage.
    std::map<std::size_t, std::size_t> children{};
    Histogram latency{};
  };

  std::deque<Node> nodes_{1};
};

}  // namespace troupe::actors
