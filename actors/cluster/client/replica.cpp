#include "actors/cluster/client/replica.hpp"

#include <algorithm>
#include <ranges>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/service.hpp"
#include "graph/cluster/costs.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Copy::Copy(Service& service, std::vector<ir::Part> layout, std::vector<std::size_t> team)
    : service_(service), team_(std::move(team)) {
  for (ir::Part& part : layout) {
    Peer& peer = *service.cluster.peers[part.seat.worker];
    auto [graph, weights] = ir::encode(part.excerpt);
    Placed& placed =
        parts_.emplace_back(Placed{std::move(part), random_id(), &peer, peer.status().threads,
                                   std::move(graph), std::move(weights)});
    for (const ir::ConstantPtr& weight : placed.weights) placed.weight_bytes += bytes_of(*weight);
    threads_ += placed.threads;
  }
}

std::size_t Copy::number_of(PartId id) const {
  const auto found = std::ranges::find(parts_, id, &Placed::id);
  require(found != parts_.end(), "it named a part that there is not");
  return found - parts_.begin();
}

void Copy::load() {
  for (Placed& part : parts_) {
    try {
      load_part(part);
    } catch (...) {
      return fail_because_of(*part.peer, current_error());
    }
  }
}

void Copy::load_part(Placed& part) {
  const Cluster& cluster = service_.cluster;
  protocol::Load load{.part = part.id,
                      .device = part.layout.seat.device,
                      .precision = cluster.options.precision,
                      .optimize = cluster.workers_optimize(),
                      .loop_window = cluster.options.loop_window,
                      .graph = std::move(part.graph),
                      .senders = static_cast<std::uint32_t>(1 + part.layout.sources.size()),
                      .results = part.layout.results};
  if (const std::optional<ir::Teamwork>& team = service_.placer.portion.team) {
    load.membership = {static_cast<std::uint32_t>(number_of(part.id)),
                       static_cast<std::uint32_t>(team->variables)};
  }
  for (const ir::ConstantPtr& weight : part.weights) {
    load.weights.push_back({cluster.digest_of(weight), weight->dtype(), weight->shape()});
  }
  for (const auto& [number, handovers] : part.layout.forwards) {
    const Placed& next = parts_[number];
    load.forwards.push_back(
        {next.peer->address, next.peer->status().incarnation, next.id, handovers});
  }
  part.peer->parts[part.id] = this;
  part.peer->send(std::move(load));
}

void Copy::take(const protocol::Fetch& fetch) {
  const Placed& part = parts_[number_of(fetch.part)];
  const ir::ConstantPtr weight =
      part.weights[wire::Reader::checked(fetch.number, part.weights.size())];
  Network& network = service_.cluster.network;
  network.chores.add([&network, weak = weak_from_this(), peer = part.peer, fetch, weight] {
    if (weak.expired()) return;
    Tensor tensor;
    std::optional<Error> error;
    try {
      tensor = weight->load();
    } catch (...) {
      error = current_error();
    }
    network.post([weak, peer, fetch, tensor, error] {
      const auto self = weak.lock();
      if (!self || self->phase_ != Phase::loading) return;
      try {
        if (error) throw Error(*error);
        peer->send(protocol::Weight{fetch.part, fetch.number, tensor});
      } catch (...) {
        self->fail_because_of(*peer, current_error());
        self->service_.cluster.review();
      }
    });
  });
}

void Copy::take(const protocol::Loaded& loaded) {
  parts_[number_of(loaded.part)].is_loaded = true;
  if (phase_ != Phase::loading || !std::ranges::all_of(parts_, &Placed::is_loaded)) return;
  phase_ = Phase::serving;
  service_.quarantine.note_loaded();
  for (const Placed& part : parts_) part.peer->forgive();
  service_.cluster.review();
}

void Copy::take(const protocol::Broken& broken) {
  Peer& reporter = *parts_[number_of(broken.part)].peer;
  const Error cause = broken.error.value_or(Error(ErrorCode::no_worker, "it gave no reason"));
  if (broken.unreachable) {
    // A worker may learn of its neighbour's death before we do.
    report_interruption();
    fail_because_of(*parts_[number_of(*broken.unreachable)].peer,
                    {ErrorCode::no_worker,
                     fmt::format("worker {} cannot reach it: {}", reporter.address, cause.what())});
  } else {
    fail_because_of(reporter, cause);
  }
  service_.cluster.review();
}

void Copy::fail_because_of(Peer& culprit, const Error& why) {
  culprit.shun(culprit.blamed_for(why));
  abandon(culprit.trouble());
  service_.cluster.note_fault(culprit.trouble(), true);
}

StreamId Copy::note_stream(const RemoteCall& call) {
  if (!service_.placer.portion.has_state || !call.affinity->id) return 0;
  return streams_.try_emplace(*call.affinity->id, call.affinity->id).first->first;
}

void Copy::forget_ended_streams() {
  // A call that was cancelled may be yet to start on a part, and would make the state again.
  const auto is_cancelled = [](const auto& flight) { return flight.second.call == nullptr; };
  if (phase_ == Phase::ended || std::ranges::any_of(flights_, is_cancelled)) return;
  std::erase_if(streams_, [&](const auto& stream) {
    if (!stream.second.expired()) return false;
    for (const Placed& part : parts_) part.peer->send(protocol::Forget{part.id, stream.first});
    return true;
  });
}

void Copy::start(RemoteCall& call) {
  const StreamId stream = note_stream(call);
  const CallId id = ++last_call_;
  call.timelines.assign(call.is_traced ? parts_.size() : 0, {});
  // Every part hears from the client, so that a `Cancel` cannot reach it before the call does.
  std::optional<Error> refusal;
  for (const Placed& part : parts_) {
    try {
      if (call.reads_states) {
        part.peer->send(protocol::ReadStates{part.id, id});
      } else if (!refusal) {
        protocol::Feed feed{
            .part = part.id, .call = id, .is_traced = call.is_traced, .stream = stream};
        call.fill(feed, part.layout, &part - parts_.data(), parts_.size());
        part.peer->send(std::move(feed));
      }
    } catch (...) {
      refusal = part.peer->blamed_for(current_error());
    }
    if (refusal) part.peer->send(protocol::Feed{.part = part.id, .call = id, .is_skipped = true});
  }
  Flight& flight = flights_[id] = {&call, parts_.size()};
  if (refusal) cancel(id, flight).end_with(*refusal);
}

RemoteCall& Copy::cancel(CallId id, Flight& flight) {
  for (const Placed& part : parts_) {
    if (flight.awaited > 0) part.peer->send(protocol::Cancel{part.id, id});
  }
  return *std::exchange(flight.call, nullptr);
}

void Copy::drop_stopped_calls() {
  for (auto& [id, flight] : flights_) {
    if (flight.call != nullptr && flight.call->is_stopped()) cancel(id, flight).skip();
  }
}

void Copy::take(protocol::Reply& reply) {
  const std::size_t number = number_of(reply.part);
  const auto found = flights_.find(reply.call);
  require(found != flights_.end(), "it answered a call that was not made");
  Flight& flight = found->second;
  if (flight.call != nullptr) fill_in(*flight.call, number, reply);
  --flight.awaited;
  if (flight.call != nullptr && reply.error) {
    cancel(reply.call, flight).end_with(parts_[number].peer->blamed_for(*reply.error));
  }
  if (flight.awaited > 0) return;
  if (RemoteCall* const call = flights_.extract(found).mapped().call) call->finish();
  const bool was_on_trial = service_.quarantine.is_on_trial();
  service_.quarantine.note_answer(*this, was_on_trial && service_.has_replays());
  phase_ == Phase::retiring || was_on_trial ? service_.cluster.review() : service_.dispatch();
}

void Copy::fill_in(RemoteCall& call, std::size_t number, protocol::Reply& reply) const {
  const Placed& part = parts_[number];
  if (call.is_traced) {
    call.timelines[number] = {part.peer->address, part.peer->clock_lead(), part.layout.sources,
                              std::move(reply.timeline)};
  }
  if (reply.error) return;
  for (auto& [name, value] : reply.states) call.states.add(std::move(name), std::move(value));
  put_into(call.outputs, reply.values);
}

void Copy::review() {
  for (const Placed& part : parts_) {
    if (phase_ < Phase::retiring && part.peer->status().is_draining) retire(part.peer->trouble());
  }
  if (phase_ == Phase::retiring && flights_.empty())
    abandon({ErrorCode::no_worker, home->why_gone});
}

void Copy::retire(const Error& why) {
  if (phase_ == Phase::loading || flights_.empty()) return abandon(why);
  phase_ = Phase::retiring;
  *home = {nullptr, why.what()};
}

void Copy::abandon(const Error& why) {
  if (std::exchange(phase_, Phase::ended) == Phase::ended) return;
  service_.quarantine.forget(*this);
  if (home->copy != nullptr) *home = {nullptr, why.what()};
  for (const Placed& part : parts_) {
    if (part.peer->parts.erase(part.id) > 0) part.peer->send(protocol::Unload{part.id});
  }
  const auto flights = std::exchange(flights_, {});
  for (const auto& [id, flight] : std::views::reverse(flights)) {
    if (flight.call != nullptr) service_.take_back(*flight.call, why);
  }
}

void Copy::interrupt(const Error& why) {
  report_interruption();
  abandon(why);
}

void Copy::report_interruption() const {
  if (phase_ != Phase::loading && flights_.empty()) return;
  std::vector<const Peer*> workers;
  for (const Placed& part : parts_) workers.push_back(part.peer);
  service_.quarantine.note_interruption(*this, std::move(workers), phase_ == Phase::loading);
  service_.cluster.network.post_after(Quarantine::pause,
                                      [weak = service_.cluster.weak_from_this()] {
                                        if (const auto cluster = weak.lock()) cluster->review();
                                      });
}

bool Copy::has_replays() const {
  return std::ranges::any_of(std::views::values(flights_), [](const Flight& flight) {
    return flight.call != nullptr && flight.call->losses > 0;
  });
}

std::size_t Copy::weight_bytes_on(std::size_t worker) const {
  std::size_t bytes = 0;
  for (const Placed& part : parts_) {
    if (part.layout.seat.worker == worker && phase_ != Phase::ended) bytes += part.weight_bytes;
  }
  return bytes;
}

void Copy::describe(std::vector<ModelPart>& parts) const {
  for (const Placed& part : parts_) {
    ModelPart& shown = parts.emplace_back(
        ModelPart{.worker = part.peer->address,
                  .device = part.layout.seat.device,
                  .portion = ir::name_of_portion(service_.number),
                  .weight_bytes = part.weight_bytes,
                  .cost = std::chrono::duration_cast<std::chrono::nanoseconds>(
                      std::chrono::duration<double>(part.layout.seconds / part.threads)),
                  .received_bytes = static_cast<std::size_t>(part.layout.received_bytes)});
    for (const ir::Node* const node : part.layout.excerpt.nodes) shown.nodes.push_back(node->name);
  }
}

}  // namespace troupe::actors
