#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "troupe/tools.hpp"

namespace troupe {

struct Profile::State {
  struct Node {
    NodeRow row;
    std::chrono::nanoseconds longest{};
  };

  void count(const Activity& activity, std::string_view algorithm) {
    const std::tuple key(activity.op, algorithm);
    auto found = rows.find(key);
    if (found == rows.end()) {
      const Row fresh{.op = std::string(activity.op), .algorithm = std::string(algorithm)};
      found = rows.emplace(key, fresh).first;
    }
    Row& row = found->second;
    ++row.calls;
    row.running += activity.stopped - activity.started;
    row.waiting += activity.started - activity.ready;
  }

  void count_node(const Activity& activity) {
    auto found = nodes.find(activity.name);
    if (found == nodes.end()) {
      const std::string_view op = activity.file_op.empty() ? activity.op : activity.file_op;
      found =
          nodes.emplace(activity.name, Node{{std::string(activity.name), std::string(op)}}).first;
    }
    auto& [row, longest] = found->second;
    const std::chrono::nanoseconds time = activity.stopped - activity.started;
    ++row.calls;
    row.running += time;
    row.multiply_adds += activity.multiply_adds;
    row.bytes += static_cast<double>(activity.output_bytes);
    for (const Type& input : activity.inputs) {
      if (input.shape)
        row.bytes += static_cast<double>(input.shape->element_count()) * bit_width(input.dtype) / 8;
    }
    if (time < longest) return;
    longest = time;
    row.inputs.assign(activity.inputs.begin(), activity.inputs.end());
    row.outputs.assign(activity.outputs.begin(), activity.outputs.end());
  }

  std::vector<Row> longest_first(bool of_algorithms) {
    std::vector<Row> some;
    const std::scoped_lock lock(mutex);
    for (const auto& [key, row] : rows) {
      if (!row.op.empty() && row.algorithm.empty() != of_algorithms) some.push_back(row);
    }
    std::ranges::sort(some, std::greater(), &Row::running);
    return some;
  }

  std::mutex mutex;
  /// By operator and algorithm. An operator's total has no algorithm, and the requests' has
  /// neither.
  std::map<std::tuple<std::string, std::string>, Row, std::less<>> rows{{{"", ""}, {}}};
  std::map<std::string, Node, std::less<>> nodes;
};

Profile::Profile() : state_(std::make_unique<State>()) {}
Profile::~Profile() = default;

void Profile::stop(const Activity& activity) {
  if (activity.kind == Activity::Kind::control || activity.kind == Activity::Kind::stage) return;
  const std::scoped_lock lock(state_->mutex);
  state_->count(activity, {});
  if (!activity.algorithm.empty()) state_->count(activity, activity.algorithm);
  if (activity.kind == Activity::Kind::kernel) state_->count_node(activity);
}

std::vector<Profile::Row> Profile::operators() const { return state_->longest_first(false); }

std::vector<Profile::Row> Profile::algorithms() const { return state_->longest_first(true); }

std::vector<Profile::NodeRow> Profile::nodes() const {
  std::vector<NodeRow> rows;
  const std::scoped_lock lock(state_->mutex);
  for (const auto& [name, node] : state_->nodes) rows.push_back(node.row);
  std::ranges::sort(rows, std::greater(), &NodeRow::running);
  return rows;
}

Profile::Row Profile::requests() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->rows.at({"", ""});
}

}  // namespace troupe
