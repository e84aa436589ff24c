#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace troupe {

/// The end of some work, which any thread may wait for. Copies refer to the same event.
///
///     Event done;
///     done.record();
///     std::thread([done] { work(); done.finish(); }).detach();
///     done.wait();
class Event {
 public:
  enum class Status : std::uint8_t { initialized, scheduled, succeeded, failed };

  Event();

  /// Says that the work has been scheduled, or with a `failure` that it could not be. Throws if it
  /// is scheduled already, and does nothing once the event has ended.
  void record(const std::optional<std::string>& failure = {}) const;
  /// Ends the event, and runs its callbacks here. Throws if it has succeeded already, and only
  /// warns if it has failed.
  void finish(const std::optional<std::string>& failure = {}) const;

  /// Blocks until the event ends, and says how. A failure is not thrown. It throws `shut_down`
  /// in the child of a `fork` if the work was scheduled in the parent.
  Status wait() const;
  Status query() const;
  /// Why it failed, or "No error".
  std::string message() const;

  /// Calls `callback` once: when the event ends, or here and now if it has. What it throws becomes
  /// a warning.
  void then(std::function<void(const Event&)> callback) const;
  /// Makes it `initialized` again, and drops its message and its callbacks.
  void reset() const;

 private:
  struct State;

  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace troupe
