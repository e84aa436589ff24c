#include "actors/cluster/client/residents.hpp"

#include <algorithm>
#include <ranges>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/replica.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

const Holding::Entry& entry_of(const Resident& resident) {
  return resident.holding->entries[resident.number];
}

Tensor copy_of(const Resident& resident) { return resident.part_of(entry_of(resident).copy); }

/// That of its inputs.
Holding::Debt debt_of(const RemoteCall& call) {
  Holding::Debt most;
  for (const Resident& each : call.residents) {
    if (!each.holding || !each.holding->recipe) continue;
    const auto [calls, bytes, seconds] = each.holding->recipe->debt;
    most = {std::max(most.calls, calls), std::max(most.bytes, bytes),
            std::max(most.seconds, seconds)};
  }
  return most;
}

}  // namespace

/// Runs the recipe of a holding, for as long as any call waits for that.
class Residents::Replay final : public RemoteCall, private Waiter {
 public:
  Replay(Residents& owner, const Errand& errand, std::uint64_t number)
      : cluster_(owner.cluster_), errand_(errand), number_(number) {
    const Holding& holding = *errand.claim->holding;
    subgraph = holding.recipe->subgraph;
    inputs = holding.recipe->inputs;
    residents = holding.recipe->residents;
    outputs.resize(holding.entries.size());
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      if (holding.entries[output].dtype != DType::undefined) stays.push_back({output});
    }
    for (const Resident& each : residents) {
      if (each.holding) claims_.push_back(owner.claim(each.holding));
    }
    ended.listen(*this);
  }

  bool is_stopped() const override { return errand_.waiters.empty(); }

 private:
  void wake(ExecutionUnit* /*unit*/) noexcept override {
    warn_if_throws("restoring a tensor", [&] {
      cluster_.network.post([weak = cluster_.weak_from_this(), number = number_] {
        if (const auto cluster = weak.lock()) cluster->residents.conclude_replay(number);
      });
    });
  }

  Cluster& cluster_;
  const Errand& errand_;
  const std::uint64_t number_;
  std::vector<std::shared_ptr<Claim>> claims_;
};

Residents::Residents(Cluster& cluster) : cluster_(cluster) {}

Residents::~Residents() = default;

std::shared_ptr<Claim> Residents::claim(const std::shared_ptr<Holding>& holding) const {
  std::shared_ptr<Claim> known = holding->claim.lock();
  if (!known) holding->claim = known = std::make_shared<Claim>(holding, unclaimed_);
  return known;
}

bool Residents::is_held(const Resident& resident, std::size_t worker) const {
  const Holding::Location& location = resident.holding->location;
  const auto session = location.sessions.find(worker);
  if (session == location.sessions.end() || session->second != cluster_.peers[worker]->session())
    return false;
  return resident.holding->is_capture ||
         (location.has_stayed[resident.number] &&
          std::ranges::count((*location.keepers)[resident.number], worker) > 0);
}

bool Residents::is_on(const Resident& resident, std::size_t input, const Replica& replica) const {
  return std::ranges::all_of(replica.readers_of(input),
                             [&](std::size_t worker) { return is_held(resident, worker); });
}

bool Residents::are_on(const RemoteCall& call, const Replica& replica) const {
  for (std::size_t input = 0; input < call.residents.size(); ++input) {
    const Resident& each = call.residents[input];
    if (each.holding && !each.holding->is_capture && !is_on(each, input, replica)) return false;
  }
  return true;
}

bool Residents::gather(RemoteCall& call, const Replica* replica) {
  std::vector<Resident> missing;
  for (std::size_t input = 0; input < call.residents.size(); ++input) {
    const Resident& each = call.residents[input];
    if (!each.holding || entry_of(each).copy) continue;
    if (replica != nullptr && is_on(each, input, *replica)) continue;
    if (missing.empty() || missing.front().holding == each.holding) missing.push_back(each);
  }
  if (!missing.empty()) {
    errand_for(missing).waiters.push_back(&call);
    return false;
  }
  for (std::size_t input = 0; input < call.inputs.size() && replica == nullptr; ++input)
    call.outputs[input] = copy_of(call.residents[input]);
  return true;
}

Residents::Errand& Residents::errand_for(std::span<const Resident> missing) {
  const std::shared_ptr<Holding>& holding = missing.front().holding;
  if (const auto known = errand_of_.find(holding.get()); known != errand_of_.end())
    return *known->second;

  const auto workers = std::views::keys(holding->location.sessions);
  const auto keeper_of = [&](const Resident& resident) {
    return std::ranges::find_if(workers, [&](std::size_t each) { return is_held(resident, each); });
  };
  const bool is_lost = std::ranges::any_of(
      missing, [&](const Resident& each) { return keeper_of(each) == workers.end(); });
  if (is_lost && !holding->recipe)
    fail(ErrorCode::state_lost, "a tensor that had stayed on a worker was lost with it");

  const std::uint64_t number = ++last_id_;
  Errand& errand = errands_.emplace(number, Errand{claim(holding)}).first->second;
  errand_of_[holding.get()] = &errand;
  if (is_lost) {
    errand.replay = std::make_unique<Replay>(*this, errand, number);
    // By then it has a waiter, and a long chain of replays takes no stack.
    cluster_.network.post([weak = cluster_.weak_from_this(), number] {
      const auto cluster = weak.lock();
      if (!cluster) return;
      const Errands& all = cluster->residents.errands_;
      if (all.contains(number)) cluster->start(*all.at(number).replay);
    });
    return errand;
  }
  errand.worker = *keeper_of(missing.front());
  for (const Resident& each : missing) {
    if (is_held(each, *errand.worker)) errand.numbers.push_back(each.number);
  }
  std::ranges::sort(errand.numbers);
  errand.numbers.erase(std::ranges::unique(errand.numbers).begin(), errand.numbers.end());
  cluster_.peers[*errand.worker]->send(
      protocol::Read{number, holding->location.id, errand.numbers});
  return errand;
}

void Residents::take(std::size_t worker, protocol::Contents& contents) {
  const auto found = errands_.find(contents.errand);
  require(found != errands_.end() && found->second.worker == worker,
          "it sent tensors that were not asked for");
  if (contents.error) {
    const Error error = cluster_.peers[worker]->blamed_for(*contents.error);
    return finish(found, &error);
  }
  require(std::ranges::equal(contents.values, found->second.numbers, {}, &protocol::Slot::number),
          "it sent other tensors than were asked for");
  for (const protocol::Slot& slot : contents.values)
    found->second.claim->holding->take_copy(slot.number, slot.value);
  finish(found, nullptr);
}

void Residents::conclude_replay(std::uint64_t errand) {
  const auto found = errands_.find(errand);
  if (found == errands_.end()) return;
  Holding& holding = *found->second.claim->holding;
  Replay& replay = *found->second.replay;
  if (!replay.ending.has_value()) return finish(found, replay.ending.failure.get());
  try {
    for (const auto& [output, reader] : replay.stays) {
      const Holding::Entry& known = holding.entries[output];
      if (known.dtype == DType::undefined) continue;
      if (replay.outputs[output].is_tensor() || !replay.kept) {
        holding.take_copy(output, replay.outputs[output]);
      } else if (const Holding::Entry& fresh = replay.kept->holding->entries[output];
                 fresh.dtype != known.dtype || fresh.shape != known.shape) {
        fail(ErrorCode::state_lost, "a lost tensor of {} came out as {} when it was computed again",
             Type{known.dtype, known.shape}, Type{fresh.dtype, fresh.shape});
      }
    }
  } catch (const Error& error) {
    return finish(found, &error);
  }
  // What is left of the old location goes with the replay's claim.
  if (replay.kept) std::swap(holding.location, replay.kept->holding->location);
  finish(found, nullptr);
}

void Residents::finish(Errands::iterator errand, const Error* error) {
  const auto ended = errands_.extract(errand);
  errand_of_.erase(ended.mapped().claim->holding.get());
  for (RemoteCall* const call : ended.mapped().waiters)
    error != nullptr ? call->end_with(*error) : cluster_.start(*call);
}

void Residents::supply(const RemoteCall& call, const ir::Shard& shard, protocol::Feed& feed) {
  if (call.residents.empty()) return;
  const std::size_t worker = shard.seat.worker;
  std::vector<protocol::Slot> values;
  for (std::size_t index = 0; const auto [from, to] : shard.arguments) {
    protocol::Slot& slot = feed.values[index++];
    const Resident& resident = call.residents[from];
    Holding* const holding = resident.holding.get();
    if (holding != nullptr && holding->is_capture && !is_held(resident, worker)) {
      if (holding->location.id == 0) holding->location.id = ++last_id_;
      cluster_.peers[worker]->send(protocol::Hold{holding->location.id, {{0, copy_of(resident)}}});
      add_session(*holding, worker);
    }
    if (holding != nullptr && is_held(resident, worker)) {
      feed.recalls.push_back({to, holding->location.id, resident.number, resident.shape});
      continue;
    }
    if (holding != nullptr) slot.value = copy_of(resident);
    values.push_back(std::move(slot));
  }
  feed.values = std::move(values);
}

void Residents::add_session(Holding& holding, std::size_t worker) const {
  Peer& peer = *cluster_.peers[worker];
  if (std::exchange(holding.location.sessions[worker], peer.session()) != peer.session())
    peer.note_holding();
}

std::shared_ptr<Claim> Residents::open(const RemoteCall& call,
                                       std::shared_ptr<const Keepers> keepers,
                                       protocol::Keeping& keeping) {
  const auto holding =
      std::make_shared<Holding>(Holding{std::vector<Holding::Entry>(keepers->size())});
  std::shared_ptr<Claim> own = claim(holding);
  Holding::Location& location = holding->location;
  keeping.holding = location.id = ++last_id_;
  keeping.is_snapshot = is_snapshot_due(call);
  location.has_stayed.resize(keepers->size());
  for (const std::uint32_t output : keeping.results) {
    for (const std::size_t worker : (*keepers)[output]) add_session(*holding, worker);
  }
  location.keepers = std::move(keepers);
  return own;
}

bool Residents::is_snapshot_due(const RemoteCall& call) const {
  // A recipe holds the one before it, so they are also freed recursively.
  constexpr std::size_t most_calls = 1024;
  constexpr double most_logged_bytes = 64 << 20;
  constexpr double seconds_worth_saving = 2;
  const auto [calls, bytes, seconds] = debt_of(call);
  if (calls == 0) return false;
  double state = 0;
  for (const Resident& each : call.residents) {
    if (each.holding && !each.holding->is_capture)
      state += static_cast<double>(byte_size(entry_of(each).dtype, each.shape.element_count()));
  }
  // Snapshots may add an eighth to the bytes, or a twentieth to the time.
  return calls >= most_calls || bytes >= std::max(state, std::min(8 * state, most_logged_bytes)) ||
         seconds >= seconds_worth_saving + 20 * cluster_.survey.slowest_link().seconds_for(state);
}

void Residents::close(RemoteCall& call, std::shared_ptr<Claim> claim, double seconds) const {
  Holding& holding = *claim->holding;
  if (cluster_.options.restore_residents) {
    Holding::Debt debt = debt_of(call);
    ++debt.calls;
    debt.seconds += seconds;
    for (const Value& input : call.inputs)
      debt.bytes += static_cast<double>(protocol::bytes_in(input));
    holding.recipe = std::make_unique<Holding::Recipe>(
        Holding::Recipe{call.subgraph.value_or(0), call.inputs, call.residents, debt});
  }
  for (std::size_t output = 0; output < holding.entries.size(); ++output) {
    if (holding.location.has_stayed[output] && call.outputs[output].is_tensor())
      holding.take_copy(output, call.outputs[output]);
  }
  call.kept = std::move(claim);
}

void Residents::release_unclaimed() {
  for (const std::shared_ptr<Holding>& holding : unclaimed_->take()) {
    // A replay may have claimed it again.
    if (!holding->claim.expired()) continue;
    for (const auto& [worker, session] : std::exchange(holding->location.sessions, {})) {
      if (Peer& peer = *cluster_.peers[worker]; peer.session() == session)
        peer.release(holding->location.id);
    }
    // A capture that is sent again must not meet its own release on the way.
    holding->location.id = 0;
  }
}

void Residents::note_loss(std::size_t worker) {
  std::vector<std::uint64_t> broken;
  for (const auto& [number, errand] : errands_) {
    if (errand.worker == worker) broken.push_back(number);
  }
  for (const std::uint64_t number : broken) finish(errands_.find(number), nullptr);
}

void Residents::drop_stopped_calls() {
  for (auto& [number, errand] : errands_) skip_stopped(errand.waiters);
}

void Residents::stop(const Error& why) {
  errand_of_.clear();
  const Errands ended = std::exchange(errands_, {});
  for (const auto& [number, errand] : ended) {
    for (RemoteCall* const call : errand.waiters) call->end_with(why);
  }
  release_unclaimed();
}

std::size_t Residents::waiting() const {
  std::size_t count = 0;
  for (const auto& [number, errand] : errands_) count += errand.waiters.size();
  return count;
}

bool Residents::has_replays() const {
  return std::ranges::any_of(std::views::values(errands_), [](const Errand& errand) {
    return std::ranges::any_of(errand.waiters,
                               [](const RemoteCall* call) { return call->losses > 0; });
  });
}

}  // namespace troupe::actors
