#pragma once

#include <list>

#include "actors/nodes/recorded/recorded_body.hpp"

namespace troupe::actors {

/// A recorded body, and where its owner writes before a launch and reads after it.
struct Replay {
  Replay(Submission& submission, const Frame& frame) : recorded(submission, frame) {}

  RecordedBody recorded;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

/// Decides when to record. It remembers the last few kinds of input that an actor has had: their
/// dtypes, shapes and strides, and the values of those that are on the host.
///
/// A recording costs several ordinary runs. A kind must come back while it is still remembered to
/// earn one, so shapes that never repeat, or that go round a long cycle, are never recorded.
class ReplayCache {
 public:
  static constexpr std::size_t most_kinds = 16;
  static constexpr int usual_sightings = 3;

  ReplayCache(Submission& submission, const Frame& frame)
      : submission_(submission), frame_(frame) {}

  /// The replay for these inputs, or null to run them in a frame. `record` is called when they are
  /// seen for the `sightings`th time. If the device fails it, they are tried again a few times, at
  /// growing intervals. No earlier launch may be in flight.
  Replay* find(std::span<const Tensor> inputs, int sightings, FunctionRef<void(Replay&)> record);

 private:
  static constexpr int most_attempts = 4;

  struct Trait {
    DType dtype;
    Shape shape;
    Strides strides;
    /// Null for a tensor on the device.
    Tensor value;
  };
  struct Kind {
    std::vector<Trait> traits{};
    /// It is negative while a failure is waited out.
    int sightings = 0;
    int attempts_left = most_attempts;
    std::unique_ptr<Replay> replay{};
  };

  /// Moves it to the front, or adds it there.
  Kind& note(std::span<const Tensor> inputs);
  /// Decides whether and when to try again.
  void note_failure(Kind& kind, const Error& error);
  /// Says whether there were any.
  bool drop_replays();

  Submission& submission_;
  const Frame& frame_;
  std::list<Kind> kinds_;
};

}  // namespace troupe::actors
