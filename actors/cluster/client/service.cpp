#include "actors/cluster/client/service.hpp"

#include <algorithm>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "graph/cluster/residents.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// How long calls wait for a worker when there is none: enough to connect again to one that is
/// there.
constexpr int ticks_of_grace = Network::ticks_of_patience / 3;
/// A call may be what silences its workers.
constexpr int most_losses = 8;

}  // namespace

void Service::submit(RemoteCall& call) {
  if (call.stays.empty() && !call.reads_states) add_stays(call);
  // What it continues from holds memory on the workers, so it goes before new work.
  call.continues() ? waiting_.push_front(&call) : waiting_.push_back(&call);
  dispatch();
}

void Service::add_stays(RemoteCall& call) const {
  const ir::Subgraph& subgraph = placer.subgraph;
  for (const ir::Carry& carry : subgraph.carries) call.stays.push_back({carry.output});
  if (cluster.options.outputs_stay_on_device) {
    for (const auto& [port, output] : subgraph.model_outputs) call.stays.push_back({output});
  } else if (cluster.options.restore_residents) {
    for (const ir::Carry& state : call.feedback) {
      const auto output = subgraph.model_outputs.find(state.output);
      const auto input = subgraph.model_inputs.find(state.input);
      if (output == subgraph.model_outputs.end() || input == subgraph.model_inputs.end()) continue;
      // One that has no bytes here is resident already, or is a cache that will grow.
      const std::size_t bytes = protocol::bytes_in(call.inputs[input->second]);
      if (bytes == 0 || bytes >= ir::least_resident_bytes)
        call.stays.push_back({output->second, input->second});
    }
  }
  std::ranges::sort(call.stays, {}, &Stay::output);
}

void Service::dispatch() {
  if (waiting_.empty() || quarantine.is_paused()) return;
  for (; !waiting_.empty(); waiting_.pop_front()) {
    RemoteCall& call = *waiting_.front();
    if (call.is_stopped()) {
      call.skip();
      continue;
    }
    try {
      Replica* const replica = replica_for(call);
      if (replica == nullptr) return;
      if (cluster.residents.gather(call, replica)) replica->start(call);
    } catch (...) {
      call.end_with(current_error());
    }
  }
}

Replica* Service::replica_for(RemoteCall& call) {
  std::shared_ptr<Home>* const home =
      placer.subgraph.has_state ? &call.affinity->homes[number] : nullptr;
  if (home != nullptr && *home) {
    if ((*home)->replica == nullptr) throw state_lost(call, (*home)->why_gone);
    return (*home)->replica;
  }
  // A stream has only one call at a time, so it needs no credit.
  const auto burden = [&](const Replica& replica) {
    return home != nullptr ? static_cast<double>(replica.home.use_count()) : replica.load_factor();
  };
  const bool needs_credit = home == nullptr && !call.continues();
  Replica* best = nullptr;
  for (const auto& replica : placer.replicas()) {
    if (replica->phase() != Replica::Phase::serving ||
        (needs_credit && !replica->has_credit(call)) || !quarantine.allows(*replica))
      continue;
    if (best == nullptr || std::pair(burden(*replica), replica->last_turn) <
                               std::pair(burden(*best), best->last_turn)) {
      best = replica.get();
    }
  }
  if (best != nullptr) {
    if (call.continues()) best = holder_or(call, best);
    best->last_turn = ++turns_;
    if (home != nullptr) *home = best->home;
    quarantine.note_call(*best);
  } else if (const auto& verdict = quarantine.verdict(); verdict && !placer.has_replica()) {
    throw Error(*verdict);
  } else if (unserved_ticks_ > ticks_of_grace && !placer.has_replica()) {
    throw placer.why_unserved();
  }
  return best;
}

Replica* Service::holder_or(const RemoteCall& call, Replica* idlest) const {
  // Moving one closes a gap of two, and a smaller gap comes and goes by chance.
  constexpr double least_gap = 3;
  for (const auto& replica : placer.replicas()) {
    if (replica.get() == idlest || replica->phase() != Replica::Phase::serving ||
        !quarantine.allows(*replica) || !cluster.residents.are_on(call, *replica)) {
      continue;
    }
    const double gap = (replica->load_factor() - idlest->load_factor()) * idlest->threads() -
                       static_cast<double>(cluster.residents.waiting());
    return gap < std::max(least_gap, idlest->load_factor() * idlest->threads() / 2) ? replica.get()
                                                                                    : idlest;
  }
  return idlest;
}

Error Service::state_lost(RemoteCall& call, std::string_view why) const {
  const std::string text =
      fmt::format("the state of the model's custom operators was lost, and starts afresh: {}", why);
  // `why` may lie in the home.
  call.affinity->homes.erase(number);
  return {ErrorCode::state_lost, text};
}

void Service::take_back(RemoteCall& call, const Error& why) {
  const auto give_up = [&](std::string_view reason) {
    call.end_with(
        {ErrorCode::worker_lost,
         fmt::format("{}; the request was not run again, because {}", why.what(), reason)});
  };
  if (call.is_stopped()) return call.skip();
  if (placer.subgraph.has_state) return call.end_with(state_lost(call, why.what()));
  if (placer.subgraph.has_effects && !cluster.options.replay_effects) {
    return give_up("it may have had effects there");
  }
  if (const auto& verdict = quarantine.verdict()) return call.end_with(*verdict);
  if (++call.losses == most_losses)
    return give_up(fmt::format("it has been lost {} times", most_losses));
  waiting_.push_front(&call);
}

bool Service::has_replays() const {
  return std::ranges::any_of(waiting_, [](const RemoteCall* call) { return call->losses > 0; }) ||
         cluster.residents.has_replays() ||
         std::ranges::any_of(placer.replicas(), &Replica::has_replays);
}

void Service::note_crash(const Peer& worker) {
  const bool was_barred = quarantine.verdict().has_value();
  quarantine.note_crash(worker, worker.trouble());
  const std::optional<Error>& verdict = quarantine.verdict();
  if (!verdict || was_barred) return;
  for (const auto& replica : placer.replicas()) {
    if (replica->phase() < Replica::Phase::retiring) replica->retire(*verdict);
  }
  // One of these may be the cause, and must not find a worker that has been restarted.
  for (RemoteCall* const call : std::exchange(waiting_, {})) call->end_with(*verdict);
}

void Service::drop_stopped_calls() {
  for (const auto& replica : placer.replicas()) replica->drop_stopped_calls();
  skip_stopped(waiting_);
}

void Service::tick() {
  unserved_ticks_ = placer.has_replica() ? 0 : std::min(unserved_ticks_, ticks_of_grace) + 1;
  placer.tick();
  drop_stopped_calls();
}

void Service::close(const Error& why) {
  drop_stopped_calls();
  for (const auto& replica : placer.replicas()) replica->abandon(why);
  for (RemoteCall* const call : std::exchange(waiting_, {})) call->end_with(why);
}

}  // namespace troupe::actors
