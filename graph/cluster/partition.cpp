#include "graph/cluster/partition.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace troupe::ir {
namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

/// Entry `n` is the total of the first `n` values.
std::vector<double> running_totals(const std::vector<double>& values) {
  std::vector<double> totals(values.size() + 1);
  std::partial_sum(values.begin(), values.end(), totals.begin() + 1);
  return totals;
}

/// A cut is named by the number of nodes before it.
class Partitioner {
 public:
  Partitioner(const Subgraph& subgraph, std::span<const Capacity> workers,
              std::span<const std::size_t> pinned_workers)
      : subgraph_(subgraph), workers_(workers), pinned_(workers.size()) {
    for (const Node& node : subgraph.graph->nodes) {
      if (const std::optional<std::size_t> pin = node.op.pin()) {
        pinned_[pinned_workers[*pin]].push_back(nodes_.size());
      }
      nodes_.push_back(&node);
    }
    find_crossings();
    find_weights();
    choose_cuts();
  }

  /// Finds the least sum of squared times, by dynamic programming over workers and cuts.
  std::optional<std::vector<std::size_t>> run() const {
    const std::vector<std::size_t> order = order_of_workers();
    std::vector<double> least(cuts_.size(), impossible);
    least[0] = 0;
    std::vector<std::vector<std::size_t>> starts;
    for (const std::size_t worker : order) least = extend(least, worker, starts.emplace_back());
    if (least.back() == impossible) return std::nullopt;

    std::vector<std::size_t> assignment(nodes_.size());
    for (std::size_t turn = order.size(), end = cuts_.size() - 1; turn-- > 0;) {
      const std::size_t start = starts[turn][end];
      for (std::size_t node = cuts_[start]; node < cuts_[end]; ++node)
        assignment[node] = order[turn];
      end = start;
    }
    for (std::size_t worker = 0; worker < pinned_.size(); ++worker) {
      for (const std::size_t node : pinned_[worker]) assignment[node] = worker;
    }
    return assignment;
  }

 private:
  /// A node's reading of a weight.
  struct Reading {
    std::size_t node;
    std::size_t bytes;
    /// The first cut that separates it from the reading before.
    std::size_t is_first_from;
  };

  void find_crossings() {
    std::vector<std::size_t> last_readers(subgraph_.graph->edges.size());
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      for (const Edge* const input : present(nodes_[node]->inputs)) last_readers[input->id] = node;
    }
    std::vector<double> changes(nodes_.size());
    const auto spans = [&](const Edge& edge, std::size_t first, std::size_t last) {
      if (last <= first || subgraph_.passage_of(edge) == Passage::repeated) return;
      changes[first] += subgraph_.bytes[edge.id];
      changes[last] -= subgraph_.bytes[edge.id];
    };
    std::vector<std::size_t> writers(last_readers.size());
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      for (const Edge* const output : nodes_[node]->outputs) {
        spans(*output, node, last_readers[output->id]);
        writers[output->id] = node;
      }
    }
    // A carried value goes back over any cut between its reader and its writer.
    for (const auto [output, input] : subgraph_.carries) {
      const Edge& next = *subgraph_.graph->outputs[output].edge;
      spans(next, last_readers[subgraph_.graph->inputs[input].edge->id], writers[next.id]);
    }
    crossing_ = running_totals(changes);
  }

  void find_weights() {
    std::unordered_map<const Constant*, std::size_t> after_last_reader;
    for (std::size_t node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node]->op.pin()) continue;
      for_each_weight(*nodes_[node], [&](const Constant& weight) {
        readings_.push_back(
            {node, weight.byte_size(), std::exchange(after_last_reader[&weight], node + 1)});
      });
    }
  }

  /// The search is quadratic in the cuts, so in a long graph only the narrowest of each stretch
  /// counts.
  void choose_cuts() {
    constexpr std::size_t most_cuts = 512;
    const auto count = static_cast<double>(nodes_.size());
    const double seconds = std::reduce(subgraph_.seconds.begin(), subgraph_.seconds.end());
    double bytes = 0;
    for (const Reading& reading : readings_) bytes += static_cast<double>(reading.bytes);
    std::vector<double> shares;
    for (const double own : subgraph_.seconds)
      shares.push_back(1 / count + (own > 0 ? own / seconds : 0));
    for (const Reading& reading : readings_) {
      shares[reading.node] += static_cast<double>(reading.bytes) / bytes;
    }
    const std::vector<double> progress = running_totals(shares);
    const auto stretch_of = [&](std::size_t cut) {
      return static_cast<std::size_t>(progress[cut] / progress.back() * most_cuts);
    };

    cuts_ = {0};
    for (std::size_t cut = 1; cut < nodes_.size(); ++cut) {
      if (nodes_.size() <= most_cuts || cut == 1 || stretch_of(cut) != stretch_of(cuts_.back())) {
        cuts_.push_back(cut);
      } else if (std::pair(cuts_cache(cut), crossing_[cut]) <
                 std::pair(cuts_cache(cuts_.back()), crossing_[cuts_.back()])) {
        cuts_.back() = cut;
      }
    }
    cuts_.push_back(nodes_.size());
  }

  /// As they were named, except that one with pinned nodes comes where those do.
  std::vector<std::size_t> order_of_workers() const {
    const auto place_of = [&](std::size_t worker) {
      const std::vector<std::size_t>& own = pinned_[worker];
      const auto middle = [](std::size_t index, std::size_t count) {
        return (static_cast<double>(index) + 0.5) / static_cast<double>(count);
      };
      return own.empty() ? middle(worker, workers_.size())
                         : middle(own[own.size() / 2], nodes_.size());
    };
    std::vector<std::size_t> order(workers_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](std::size_t worker) { return std::pair(place_of(worker), worker); });
    return order;
  }

  bool cuts_cache(std::size_t cut) const {
    return cut < subgraph_.cuts_cache.size() && subgraph_.cuts_cache[cut];
  }

  /// For a thread on either side.
  double seconds_across(std::size_t cut) const {
    return cut == 0 || cut == nodes_.size() ? 0 : seconds_to_handle(crossing_[cut]);
  }

  /// What each node adds to the time of `worker`, if it lies in its run.
  std::vector<double> seconds_on(std::size_t worker) const {
    std::vector<double> seconds = subgraph_.seconds;
    for (double& each : seconds) each /= workers_[worker].speed;
    for (std::size_t owner = 0; owner < pinned_.size(); ++owner) {
      for (const std::size_t node : pinned_[owner]) {
        seconds[node] = owner == worker ? 0 : seconds_across(node) + seconds_across(node + 1);
      }
    }
    return seconds;
  }

  /// Of the nodes between two cuts, which take so many seconds on that worker.
  double cost_of_run(std::size_t first, std::size_t last, double seconds,
                     const Capacity& capacity) const {
    // A cache that travels is worse than a worker that is idle.
    constexpr double travelling_cache = 1e6;
    const double time = seconds + seconds_across(first) + seconds_across(last);
    // The link is a stage of its own, which works while the threads do.
    const double link = crossing_[last] / capacity.onward.bytes_per_second;
    return capacity.speed * (time * time + link * link) + (cuts_cache(last) ? travelling_cache : 0);
  }

  /// From the least cost of reaching each cut, the same with a run for one more worker.
  std::vector<double> extend(const std::vector<double>& before, std::size_t worker,
                             std::vector<std::size_t>& starts) const {
    const Capacity& capacity = workers_[worker];
    const std::vector<double> elapsed = running_totals(seconds_on(worker));
    std::vector<const Node*> own;
    double own_seconds = 0;
    for (const std::size_t node : pinned_[worker]) {
      own.push_back(nodes_[node]);
      own_seconds += subgraph_.seconds[node] / capacity.speed;
    }
    const std::size_t own_bytes = weight_bytes(own);
    // A worker is left idle only if nothing else will do.
    const double idleness = own.empty() ? 1e3 : 0;

    std::vector<double> after(cuts_.size(), impossible);
    starts.resize(cuts_.size());
    for (std::size_t start = 0; start < cuts_.size(); ++start) {
      const std::size_t first = cuts_[start];
      auto reading = std::ranges::lower_bound(readings_, first, {}, &Reading::node);
      std::size_t bytes = own_bytes;
      for (std::size_t end = start; end < cuts_.size(); ++end) {
        const std::size_t last = cuts_[end];
        for (; reading != readings_.end() && reading->node < last; ++reading) {
          if (reading->is_first_from <= first) bytes += reading->bytes;
        }
        if (bytes > capacity.room) break;
        const double cost =
            before[start] +
            (start == end ? idleness + capacity.speed * own_seconds * own_seconds
                          : cost_of_run(first, last, own_seconds + elapsed[last] - elapsed[first],
                                        capacity));
        if (cost < after[end]) std::tie(after[end], starts[end]) = std::pair(cost, start);
      }
    }
    return after;
  }

  const Subgraph& subgraph_;
  const std::span<const Capacity> workers_;
  std::vector<const Node*> nodes_;
  /// For each worker, its nodes.
  std::vector<std::vector<std::size_t>> pinned_;
  /// For each cut, in bytes.
  std::vector<double> crossing_;
  /// By nodes without a pin, in order.
  std::vector<Reading> readings_;
  /// Those that are considered, the two ends included.
  std::vector<std::size_t> cuts_;
};

}  // namespace

std::optional<std::vector<std::size_t>> partition(const Subgraph& subgraph,
                                                  std::span<const Capacity> workers,
                                                  std::span<const std::size_t> pinned_workers) {
  return Partitioner(subgraph, workers, pinned_workers).run();
}

}  // namespace troupe::ir
