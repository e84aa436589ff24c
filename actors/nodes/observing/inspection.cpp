#include "actors/nodes/observing/inspection.hpp"

#include <unistd.h>

#include <algorithm>

#include "actors/nodes/observing/monitoring.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

using Clock = std::chrono::steady_clock;

bool covers(const Attachment& attachment, const Activity& activity) {
  const bool is_request = activity.kind == Activity::Kind::request;
  switch (attachment.scope) {
    case Attachment::Scope::requests: return is_request;
    case Attachment::Scope::node: return !is_request && attachment.node == activity.name;
    default: return true;
  }
}

}  // namespace

Inspection::Inspection(Snapshot of_runtime, Snapshot of_model, std::string name, Device device)
    : of_runtime_(std::move(of_runtime)),
      of_model_(std::move(of_model)),
      name_(std::move(name)),
      request_{
          .kind = Activity::Kind::request, .name = name_, .device = device, .ready = Clock::now()} {
  for (const Watchers::Snapshot* const snapshot : {of_runtime_.get(), of_model_.get()}) {
    if (snapshot == nullptr) continue;
    for (const Attachment& attachment : snapshot->observers) {
      observers_.push_back(&attachment);
      if (attachment.program) program_ = attachment.program.get();
    }
    if (snapshot->monitor && snapshot->monitor->takes_next_request()) {
      monitor_ = snapshot->monitor.get();
      program_ = monitor_->program.get();
    }
  }
  std::ranges::sort(observers_, {}, &Attachment::handle);
}

template <class Tell>
void Inspection::tell(const Activity& activity, const Tell& body) const noexcept {
  for (const Attachment* const attachment : observers_) {
    if (covers(*attachment, activity))
      warn_if_throws("an observer", [&] { body(*attachment->observer); });
  }
}

void Inspection::number(Activity& activity) const noexcept {
  static std::atomic<std::uint64_t> last = 0;
  activity.id = last.fetch_add(1, std::memory_order_relaxed) + 1;
  activity.request = request_.id;
}

Stamp Inspection::start(Activity& activity) const noexcept {
  static thread_local const int thread = gettid();
  number(activity);
  activity.thread = thread;
  activity.started = Clock::now();
  tell(activity, [&](Observer& observer) { observer.start(activity); });
  return {activity.id, Clock::now()};
}

Stamp Inspection::stop(Activity& activity, const Error* error) const noexcept {
  activity.stopped = Clock::now();
  activity.error = error;
  activity.left_its_thread |=
      activity.kind == Activity::Kind::request || activity.kind == Activity::Kind::control;
  tell(activity, [&](Observer& observer) { observer.stop(activity); });
  return {activity.id, Clock::now()};
}

void Inspection::recount(Activity& activity) const noexcept {
  number(activity);
  tell(activity, [&](Observer& observer) { observer.start(activity); });
  tell(activity, [&](Observer& observer) { observer.stop(activity); });
}

void Inspection::note_message(std::uint64_t sender, std::uint64_t receiver) const noexcept {
  if (!of_runtime_ || sender == 0 || receiver == 0 || sender == receiver) return;
  for (const Attachment& attachment : of_runtime_->observers) {
    warn_if_throws("an observer", [&] { attachment.observer->message(sender, receiver); });
  }
}

}  // namespace troupe::actors
