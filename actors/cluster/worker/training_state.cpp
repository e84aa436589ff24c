#include "actors/cluster/worker/training_state.hpp"

#include "graph/training/variables.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

Error step_is_over() { return {ErrorCode::cancelled, "the step was given up"}; }

}  // namespace

TrainingState::TrainingState(protocol::Membership membership, std::size_t team_size, Send send)
    : rank(wire::Reader::checked(membership.rank, team_size)),
      size_(team_size),
      variable_count_(membership.variables),
      send_(std::move(send)) {}

TrainingState::~TrainingState() {
  for (const auto& [call, collective] : collectives_) collective->give_up(step_is_over());
}

void TrainingState::complete(std::span<Value> inputs, CallId accepted) {
  require(variable_count_ <= inputs.size(), "its graph has too few inputs");
  const std::span<Value> places = inputs.last(variable_count_);
  const std::vector<Value> values = std::exchange(held_back_, {});
  if (accepted == 0) {
    variables_.clear();
    for (const Value& value : places) variables_.push_back(value.tensor());
    return;
  }
  require(variables_.size() == variable_count_, "it was never given the variables");
  if (accepted == finished_ && !values.empty()) ir::commit(variables_, values);
  std::ranges::copy(variables_, places.begin());
}

void TrainingState::finish(CallId call, std::span<const Value> outputs) {
  // The client has given up on any earlier call too.
  while (!collectives_.empty() && collectives_.begin()->first <= call) {
    collectives_.extract(collectives_.begin()).mapped()->give_up(step_is_over());
  }
  over_ = std::max(over_, call);
  // A call that failed may not have started, and so must leave what an earlier one found.
  if (outputs.size() < variable_count_ || call < finished_) return;
  finished_ = call;
  held_back_.assign(outputs.end() - static_cast<std::ptrdiff_t>(variable_count_), outputs.end());
}

std::shared_ptr<Collective> TrainingState::collective_of(CallId call) {
  constexpr std::size_t most_calls = 1024;
  if (call <= over_) return nullptr;
  require(collectives_.size() < most_calls, "it has more than {} steps under way", most_calls);
  std::shared_ptr<Collective>& known = collectives_[call];
  if (known) return known;
  const auto send = [send = send_, call, sender = static_cast<std::uint32_t>(rank)](
                        std::size_t receiver, std::int64_t exchange, Value value) {
    send(receiver, {0, call, exchange, sender, std::move(value)});
  };
  return known = std::make_shared<Collective>(rank, size_, send);
}

void TrainingState::take(protocol::Share& share, const std::optional<Error>& shortage) {
  const std::shared_ptr<Collective> collective = collective_of(share.call);
  if (!collective) return;
  shortage ? collective->give_up(*shortage)
           : collective->deliver(share.exchange, share.sender, std::move(share.value));
}

void TrainingState::give_up(CallId call, const Error& why) {
  if (const auto found = collectives_.find(call); found != collectives_.end())
    found->second->give_up(why);
}

}  // namespace troupe::actors
