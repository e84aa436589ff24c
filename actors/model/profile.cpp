#include <algorithm>
#include <map>
#include <mutex>

#include "troupe/tools.hpp"

namespace troupe {

struct Profile::State {
  std::mutex mutex;
  /// Requests have no operator, so theirs is the row of "".
  std::map<std::string, Row, std::less<>> rows{{"", {}}};
};

Profile::Profile() : state_(std::make_unique<State>()) {}
Profile::~Profile() = default;

void Profile::stop(const Activity& activity) {
  if (activity.kind == Activity::Kind::control) return;
  const std::scoped_lock lock(state_->mutex);
  auto found = state_->rows.find(activity.op);
  if (found == state_->rows.end()) {
    found = state_->rows.emplace(activity.op, Row{std::string(activity.op)}).first;
  }
  Row& row = found->second;
  ++row.calls;
  row.running += activity.stopped - activity.started;
  row.waiting += activity.started - activity.ready;
}

std::vector<Profile::Row> Profile::operators() const {
  std::vector<Row> rows;
  const std::scoped_lock lock(state_->mutex);
  for (const auto& [op, row] : state_->rows) {
    if (!op.empty()) rows.push_back(row);
  }
  std::ranges::sort(rows, std::greater(), &Row::running);
  return rows;
}

Profile::Row Profile::requests() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->rows.at("");
}

}  // namespace troupe
