#include "actors/pipeline/tally.hpp"

#include <algorithm>
#include <bit>

namespace troupe::actors {

using std::chrono::nanoseconds;

void Histogram::add(nanoseconds duration) noexcept {
  const auto value = static_cast<std::uint64_t>(std::max<std::int64_t>(duration.count(), 0));
  // A bin is a floating-point number: how far the value was shifted, and the bits that were left.
  const std::uint64_t shift = std::bit_width(value >> (precision_bits + 1));
  ++bins_[(shift << precision_bits) + (value >> shift)];
  ++count_;
  longest_ = std::max(longest_, duration);
}

nanoseconds Histogram::percentile(std::uint64_t percent) const {
  const std::uint64_t rank = (count_ * percent + 99) / 100;
  std::uint64_t bin = 0;
  for (std::uint64_t seen = bins_[0]; seen < rank;) seen += bins_[++bin];
  const std::uint64_t shift = std::max<std::uint64_t>(bin >> precision_bits, 1) - 1;
  const std::uint64_t start = (bin - (shift << precision_bits)) << shift;
  const std::uint64_t middle = start + (std::uint64_t{1} << shift) / 2;
  return std::min(nanoseconds(static_cast<std::int64_t>(middle)), longest_);
}

StageCounters::Latency Histogram::summary() const {
  return {percentile(50), percentile(90), percentile(99), longest_};
}

StageCounters Tally::report(const std::string& name, std::size_t depth) const {
  StageCounters counters{name, depth, succeeded, failed, dropped, expired, cancelled};
  for (std::size_t size = 0; size < batches.size(); ++size) {
    if (batches[size] > 0) counters.batch_sizes[size] = batches[size];
  }
  counters.latency = latency.summary();
  return counters;
}

std::size_t Paths::extend(std::size_t path, std::size_t stage) {
  constexpr std::size_t most = 1024;
  Node& node = nodes_[path];
  if (const auto known = node.children.find(stage); known != node.children.end()) {
    return known->second;
  }
  if (nodes_.size() > most || (path != 0 && node.stages.back() == stage)) return path;
  std::vector<std::size_t> stages = node.stages;
  stages.push_back(stage);
  nodes_.push_back({std::move(stages)});
  return node.children[stage] = nodes_.size() - 1;
}

std::vector<PathCounters> Paths::report(const std::vector<std::string>& names) const {
  std::vector<PathCounters> all;
  for (const Node& node : nodes_) {
    if (node.latency.count() == 0) continue;
    all.push_back({{}, node.latency.count(), node.latency.summary()});
    for (const std::size_t stage : node.stages) all.back().stages.push_back(names[stage]);
  }
  std::ranges::sort(all, {}, &PathCounters::stages);
  return all;
}

void Paths::reset() noexcept {
  for (Node& node : nodes_) node.latency = {};
}

}  // namespace troupe::actors
