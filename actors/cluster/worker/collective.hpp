#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/scheduler/completion.hpp"
#include "troupe/error.hpp"
#include "troupe/value.hpp"

namespace troupe::actors {

/// One worker's end of the exchanges of one training step. In an exchange, each worker sends a
/// value to every other. Any thread may use it.
class Collective {
 public:
  using Send = std::function<void(std::size_t receiver, std::int64_t exchange, Value value)>;

  Collective(std::size_t own_rank, std::size_t team_size, Send send)
      : rank(own_rank), size(team_size), send_(std::move(send)) {}

  /// `values` has one for each rank. Returns whether the waiter will be woken when the others' have
  /// come. If not, they are here.
  bool exchange(std::int64_t number, std::vector<Value> values, Waiter& waiter);
  /// What each rank sent. Throws if the step was given up.
  std::vector<Value> take(std::int64_t number);

  /// Throws unless the value was still to come.
  void deliver(std::int64_t number, std::size_t sender, Value value);
  /// Ends every wait, now and later.
  void give_up(const Error& why) noexcept;

  const std::size_t rank;
  const std::size_t size;

 private:
  struct Inbox {
    std::map<std::size_t, Value> values;
    /// It also comes if the step is given up.
    Completion filled;
  };

  const Send send_;
  std::mutex mutex_;
  std::map<std::int64_t, Inbox> inboxes_;
  std::optional<Error> failure_;
};

}  // namespace troupe::actors
