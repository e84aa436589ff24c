#pragma once

// What it takes to run nodes, and to move their values.

#include <unordered_map>
#include <unordered_set>

#include "graph/ir/ir.hpp"
#include "support/function_ref.hpp"

namespace troupe::ir {

/// As `Activity::multiply_adds`, for a node that has run on values of these types.
double multiply_adds(const Op& op, std::span<const Type> inputs, std::span<const Type> outputs);

/// The time that a thread at each end spends on a message of so many bytes.
inline double seconds_to_handle(double bytes) { return 20e-6 + bytes / 2e9; }

/// How fast one machine reaches another. Until that is measured, it is taken to be 10 Gbit/s.
struct LinkSpeed {
  double bytes_per_second = 1e9;
  /// One way, in seconds.
  double delay = 20e-6;

  double seconds_for(double bytes) const { return delay + bytes / bytes_per_second; }

  static auto fields(auto& self) { return std::tie(self.bytes_per_second, self.delay); }
  friend bool operator==(const LinkSpeed&, const LinkSpeed&) = default;
};

inline LinkSpeed slower_of(const LinkSpeed& a, const LinkSpeed& b) {
  return {std::min(a.bytes_per_second, b.bytes_per_second), std::max(a.delay, b.delay)};
}
inline LinkSpeed faster_of(const LinkSpeed& a, const LinkSpeed& b) {
  return {std::max(a.bytes_per_second, b.bytes_per_second), std::min(a.delay, b.delay)};
}

/// What a worker has to offer.
struct Capacity {
  /// In threads of the speed that nodes were timed at.
  double speed;
  /// For weights, in bytes.
  std::size_t room;
  LinkSpeed from_client{};
  /// To the worker of the number `next`.
  LinkSpeed onward{};
  std::optional<std::size_t> next{};
  /// The best of all its links, which stands in for those that were not measured.
  LinkSpeed best{};

  friend bool operator==(const Capacity&, const Capacity&) = default;
};

/// Workers, by their numbers.
using Capacities = std::map<std::size_t, Capacity>;

/// A value to measure with: zeros, with 1 for an open first dimension and 32 for any other.
Value typical_value(const Type& type);

/// For one run of a node.
struct NodeCost {
  /// On one thread.
  double seconds = 0;
  double output_bytes = 0;
};

/// What has been measured of a graph and its bodies. The rest is guessed from sizes.
class Costs {
 public:
  void set(const Node& node, const NodeCost& cost) { measured_[&node] = cost; }
  void set_bytes(const Edge& input, double bytes) { input_bytes_[&input] = bytes; }
  bool is_guessed() const { return measured_.empty(); }

  double seconds(const Node& node) const;
  double seconds(const Graph& graph) const;
  double bytes(const Edge& edge) const;

 private:
  std::unordered_map<const Node*, NodeCost> measured_;
  std::unordered_map<const Edge*, double> input_bytes_;
};

/// Calls `visit` for `node`, and for each node in its bodies.
void for_each_within(const Node& node, FunctionRef<void(const Node&)> visit);
/// Calls it each time that any of those reads a weight.
void for_each_weight(const Node& node, FunctionRef<void(const Constant&)> visit);

/// Each weight counts once.
std::size_t weight_bytes(std::span<const Node* const> nodes);

}  // namespace troupe::ir
