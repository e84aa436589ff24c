#include "actors/nodes/recorded/replay_cache.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace troupe::actors {

Replay* ReplayCache::find(std::span<const Tensor> inputs, int sightings,
                          FunctionRef<void(Replay&)> record) {
  constexpr std::int64_t most_compared_elements = 4096;
  const auto is_comparable = [](const Tensor& input) {
    return input && (!is_on_host(input) || input.size() <= most_compared_elements);
  };
  if (!std::ranges::all_of(inputs, is_comparable)) return nullptr;
  Kind& kind = note(inputs);
  if (kind.replay || kind.attempts_left == 0 || ++kind.sightings < sightings)
    return kind.replay.get();

  try {
    auto replay = std::make_unique<Replay>(submission_, frame_);
    record(*replay);
    replay->recorded.finish();
    kind.replay = std::move(replay);
  } catch (...) {
    submission_.finish();
    note_failure(kind, current_error());
  }
  return kind.replay.get();
}

void ReplayCache::note_failure(Kind& kind, const Error& error) {
  const bool lacked_memory = error.code() == ErrorCode::out_of_memory;
  if (lacked_memory && drop_replays()) return;
  if (!lacked_memory && error.code() != ErrorCode::internal) {
    // These inputs can never be recorded. If that is an error, the frame will meet it and say
    // where.
    kind.attempts_left = 0;
    write_log(LogLevel::info, fmt::format("some nodes are not recorded: {}", error.what()));
    return;
  }
  // After 8 more sightings, then 64, then 512.
  kind.sightings -= 1 << 3 * (most_attempts - --kind.attempts_left);
  submission_.note_slow_path(fmt::format("some nodes could not be recorded: {}", error.what()));
}

ReplayCache::Kind& ReplayCache::note(std::span<const Tensor> inputs) {
  const auto has = [](const Tensor& input, const Trait& trait) {
    return input.dtype() == trait.dtype && input.shape() == trait.shape &&
           input.strides() == trait.strides &&
           (is_on_host(input) ? input == trait.value : !trait.value);
  };
  const auto known = std::ranges::find_if(
      kinds_, [&](const Kind& kind) { return std::ranges::equal(inputs, kind.traits, has); });
  if (known != kinds_.end()) {
    kinds_.splice(kinds_.begin(), kinds_, known);
    return kinds_.front();
  }
  Kind fresh;
  for (const Tensor& input : inputs) {
    fresh.traits.push_back({input.dtype(), input.shape(), input.strides(),
                            is_on_host(input) ? clone(input) : Tensor()});
  }
  if (kinds_.size() == most_kinds) kinds_.pop_back();
  return kinds_.emplace_front(std::move(fresh));
}

bool ReplayCache::drop_replays() {
  bool dropped = false;
  for (Kind& kind : kinds_) {
    if (!kind.replay) continue;
    kind.replay.reset();
    kind.sightings = 0;
    dropped = true;
  }
  return dropped;
}

}  // namespace troupe::actors
