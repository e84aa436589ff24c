#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "troupe/tools.hpp"

namespace troupe {

struct Profile::State {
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
};

Profile::Profile() : state_(std::make_unique<State>()) {}
Profile::~Profile() = default;

void Profile::stop(const Activity& activity) {
  if (activity.kind == Activity::Kind::control) return;
  const std::scoped_lock lock(state_->mutex);
  state_->count(activity, {});
  if (!activity.algorithm.empty()) state_->count(activity, activity.algorithm);
}

std::vector<Profile::Row> Profile::operators() const { return state_->longest_first(false); }

std::vector<Profile::Row> Profile::algorithms() const { return state_->longest_first(true); }

Profile::Row Profile::requests() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->rows.at({"", ""});
}

}  // namespace troupe
