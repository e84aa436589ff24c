#pragma once

#include "actors/nodes/observing/watchers.hpp"
#include "actors/scheduler/job.hpp"

namespace troupe::actors {

/// What watches one request. Any thread may call it.
class Inspection {
 public:
  using Snapshot = std::shared_ptr<const Watchers::Snapshot>;

  /// Either snapshot may be null.
  Inspection(Snapshot of_runtime, Snapshot of_model, std::string name, Device device);

  /// Null unless the request is monitored.
  Monitoring* monitor() const { return monitor_; }
  /// Null unless the request must run another program than its model's own.
  const Program* program() const { return program_; }

  /// The request itself.
  Activity& request() { return request_; }

  /// Gives the activity its id and its time, and tells the observers. It returns the stamp for the
  /// messages that the activity then sends.
  Stamp start(Activity& activity) const noexcept;
  Stamp stop(Activity& activity, const Error* error) const noexcept;
  /// For one that has run elsewhere, and has its times already.
  void recount(Activity& activity) const noexcept;
  /// Each is an id, or 0 if the activity is not known.
  void note_message(std::uint64_t sender, std::uint64_t receiver) const noexcept;

 private:
  void number(Activity& activity) const noexcept;
  template <class Tell>
  void tell(const Activity& activity, const Tell& body) const noexcept;

  const Snapshot of_runtime_;
  const Snapshot of_model_;
  std::vector<const Attachment*> observers_;
  Monitoring* monitor_ = nullptr;
  const Program* program_ = nullptr;
  const std::string name_;
  Activity request_;
};

}  // namespace troupe::actors
