#include "actors/cluster/transport/timelines.hpp"

#include <unordered_map>

#include "actors/nodes/observing/inspection.hpp"

namespace troupe::actors {
namespace {

constexpr std::size_t most_spans_in_bodies = 50'000;
constexpr std::size_t most_spans = 150'000;

std::int64_t ticks_of(Activity::Time time) { return time.time_since_epoch().count(); }

/// Returns the id that the shard's request got, or 0.
std::uint64_t replay_shard(const ShardTimeline& shard, const Activity& caller,
                           const Inspection& inspection) {
  const auto here = [&](std::int64_t ticks) {
    return Activity::Time(std::chrono::nanoseconds(ticks)) - shard.clock_lead;
  };
  std::uint64_t whole = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> ids;
  for (const protocol::Span& span : shard.timeline.spans) {
    // Seen from here, it is one more node with a body.
    const bool is_whole = span.kind == Activity::Kind::request;
    const std::string path = std::string(caller.path) + span.path;
    Activity activity{.kind = is_whole ? Activity::Kind::control : span.kind,
                      .name = is_whole ? caller.name : span.name,
                      .op = is_whole ? "Part" : std::string_view(span.op),
                      .path = path,
                      .device = span.device,
                      .worker = shard.worker,
                      .thread = span.thread,
                      .ready = here(span.ready),
                      .started = here(span.started),
                      .stopped = here(span.stopped),
                      .left_its_thread = span.left_its_thread,
                      .stream = span.stream,
                      .output_bytes = span.output_bytes,
                      .error = span.error ? &*span.error : nullptr,
                      .shared_rows = span.shared_rows};
    inspection.recount(activity);
    ids[span.id] = activity.id;
    if (is_whole) whole = activity.id;
  }
  for (const auto [sender, receiver] : shard.timeline.arrows) {
    inspection.note_message(ids[sender], ids[receiver]);
  }
  return whole;
}

}  // namespace

void TimelineObserver::stop(const Activity& activity) {
  const std::scoped_lock lock(mutex_);
  const std::size_t limit = activity.path.empty() ? most_spans : most_spans_in_bodies;
  if (timeline_.spans.size() >= limit) return;
  timeline_.spans.push_back(
      {activity.kind, activity.id, std::string(activity.name), std::string(activity.op),
       std::string(activity.path), activity.device, activity.thread, ticks_of(activity.ready),
       ticks_of(activity.started), ticks_of(activity.stopped), activity.left_its_thread,
       activity.stream, activity.output_bytes, activity.shared_rows,
       activity.error != nullptr ? std::optional(*activity.error) : std::nullopt});
}

void TimelineObserver::message(std::uint64_t sender, std::uint64_t receiver) {
  const std::scoped_lock lock(mutex_);
  if (timeline_.arrows.size() < 2 * most_spans) timeline_.arrows.push_back({sender, receiver});
}

protocol::Timeline TimelineObserver::take() {
  const std::scoped_lock lock(mutex_);
  return std::move(timeline_);
}

void replay(std::span<const ShardTimeline> shards, const Activity& caller,
            const Inspection& inspection) {
  std::vector<std::uint64_t> ids;
  for (const ShardTimeline& shard : shards) {
    const std::uint64_t id = ids.emplace_back(replay_shard(shard, caller, inspection));
    if (shard.sources.empty()) inspection.note_message(caller.id, id);
    for (const std::size_t source : shard.sources) inspection.note_message(ids[source], id);
  }
  if (!ids.empty()) inspection.note_message(ids.back(), caller.id);
}

}  // namespace troupe::actors
