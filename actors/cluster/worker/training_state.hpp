#pragma once

#include <map>
#include <memory>
#include <vector>

#include "actors/cluster/transport/protocol.hpp"
#include "actors/cluster/worker/collective.hpp"

namespace troupe::actors {

/// What a shard that trains keeps between its calls. It belongs to the network's thread.
///
/// The variables are the last inputs and the last outputs of its graph. Their new values wait here
/// until a later call says that their step counted.
class TrainingState {
 public:
  /// It takes the receiver's rank and a message that lacks only its shard, and any thread may call
  /// it.
  using Send = std::function<void(std::size_t, protocol::Share)>;

  /// Throws unless the membership fits a team of that size.
  TrainingState(protocol::Membership membership, std::size_t team_size, Send send);
  TrainingState(const TrainingState&) = delete;
  TrainingState& operator=(const TrainingState&) = delete;
  ~TrainingState();

  /// Fills in the variables, or takes them from a call that brings them.
  void complete(std::span<Value> inputs, CallId accepted);
  /// Ends a call. `outputs` is empty unless it succeeded.
  void finish(CallId call, std::span<const Value> outputs);

  /// Null for a call that is over.
  std::shared_ptr<Collective> collective_of(CallId call);
  void take(protocol::Share& share, const std::optional<Error>& shortage);
  void give_up(CallId call, const Error& why);

  const std::size_t rank;

 private:
  const std::size_t size_;
  const std::size_t variable_count_;
  const Send send_;
  std::vector<Tensor> variables_;
  /// The latest call that has ended.
  CallId over_ = 0;
  /// The latest that has succeeded, and the new values that it found.
  CallId finished_ = 0;
  std::vector<Value> held_back_;
  std::map<CallId, std::shared_ptr<Collective>> collectives_;
};

}  // namespace troupe::actors
