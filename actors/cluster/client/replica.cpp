#include "actors/cluster/client/replica.hpp"

#include <algorithm>
#include <ranges>

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/service.hpp"
#include "graph/cluster/costs.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Replica::Replica(Service& service, std::vector<ir::Shard> shards)
    : layout(std::move(shards)),
      timings(layout.size()),
      service_(service),
      readers_(service.placer.subgraph.graph->inputs.size()) {
  Keepers keepers(service.placer.subgraph.graph->outputs.size());
  for (const ir::Shard& shard : layout) {
    Peer& peer = *service.cluster.peers[shard.seat.worker];
    auto [graph, weights] = ir::encode(shard.excerpt);
    Placed& placed = shards_.emplace_back(Placed{shard, random_id(), &peer, peer.status().threads,
                                                 std::move(graph), std::move(weights)});
    for (const ir::ConstantPtr& weight : placed.weights) placed.weight_bytes += weight->byte_size();
    threads_ += placed.threads;

    const std::size_t worker = shard.seat.worker;
    if (std::ranges::count(team_, worker) == 0) team_.push_back(worker);
    if (service.placer.subgraph.team) continue;
    for (const auto [input, to] : shard.arguments) readers_[input].push_back(worker);
    for (const auto [from, output] : shard.results) keepers[output].push_back(worker);
    deposits_ += shard.deposits.size();
    for (const auto& [reader, handovers] : shard.deposits) {
      for (const auto [from, output] : handovers)
        keepers[output].push_back(layout[reader].seat.worker);
    }
  }
  std::ranges::sort(team_);
  keepers_ = std::make_shared<Keepers>(std::move(keepers));

  // Each group reads all the weights, so one more pays only if the journeys would leave gaps.
  const auto hops = static_cast<double>(team_.size() + 1);
  const double travel = hops * service.cluster.survey.slowest_link().delay;
  double work = 0;
  for (const Placed& shard : shards_) work += shard.layout.seconds / shard.threads;
  groups_ = team_.size() + (20 * travel > work ? 1 : 0);
}

bool Replica::has_credit(const RemoteCall& call) const {
  // The steps of a loop or a stream share their products, so it pays to have many.
  constexpr std::size_t steps_per_thread = 32;
  const bool is_step = !call.stays.empty();
  return flights_.size() < (is_step ? steps_per_thread * threads_ : credits_for(threads_));
}

std::size_t Replica::number_of(ShardId id) const {
  const auto found = std::ranges::find(shards_, id, &Placed::id);
  require(found != shards_.end(), "it named a shard that there is not");
  return found - shards_.begin();
}

void Replica::load() {
  for (Placed& shard : shards_) {
    try {
      load_shard(shard);
    } catch (...) {
      return fail_because_of(*shard.peer, current_error());
    }
  }
}

void Replica::load_shard(Placed& shard) {
  const Cluster& cluster = service_.cluster;
  protocol::Load load{.shard = shard.id,
                      .device = shard.layout.seat.device,
                      .precision = cluster.options.precision,
                      .optimize = cluster.workers_optimize(),
                      .loop_window = cluster.options.loop_window,
                      .weight_format = cluster.options.weights,
                      .graph = std::move(shard.graph),
                      .senders = static_cast<std::uint32_t>(1 + shard.layout.sources.size()),
                      .results = shard.layout.results,
                      .narrowed = shard.layout.narrowed,
                      .keeps_outputs = !service_.placer.subgraph.carries.empty() ||
                                       cluster.options.outputs_stay_on_device};
  if (const std::optional<ir::Teamwork>& team = service_.placer.subgraph.team) {
    load.membership = {static_cast<std::uint32_t>(number_of(shard.id)),
                       static_cast<std::uint32_t>(team->variables)};
  }
  for (const ir::ConstantPtr& weight : shard.weights) {
    load.weights.push_back({cluster.digest_of(weight), weight->dtype(), weight->shape()});
  }
  for (const bool is_deposit : {false, true}) {
    for (const auto& [number, values] :
         is_deposit ? shard.layout.deposits : shard.layout.forwards) {
      const Placed& next = shards_[number];
      load.forwards.push_back(
          {next.peer->address, next.peer->status().incarnation, next.id, values, is_deposit});
    }
  }
  shard.peer->shards[shard.id] = this;
  shard.peer->send(std::move(load));
}

void Replica::take(const protocol::Fetch& fetch) {
  const Placed& shard = shards_[number_of(fetch.shard)];
  const ir::ConstantPtr weight =
      shard.weights[wire::Reader::checked(fetch.number, shard.weights.size())];
  Network& network = service_.cluster.network;
  network.chores.add([&network, weak = weak_from_this(), peer = shard.peer, fetch, weight] {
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
        peer->send(protocol::Weight{fetch.shard, fetch.number, tensor});
      } catch (...) {
        self->fail_because_of(*peer, current_error());
        self->service_.cluster.review();
      }
    });
  });
}

void Replica::take(const protocol::Loaded& loaded) {
  shards_[number_of(loaded.shard)].is_loaded = true;
  if (phase_ != Phase::loading || !std::ranges::all_of(shards_, &Placed::is_loaded)) return;
  phase_ = Phase::serving;
  service_.quarantine.note_loaded();
  for (const Placed& shard : shards_) shard.peer->forgive();
  service_.cluster.review();
}

void Replica::take(const protocol::Broken& broken) {
  Peer& reporter = *shards_[number_of(broken.shard)].peer;
  const Error cause = broken.error.value_or(Error(ErrorCode::no_worker, "it gave no reason"));
  if (broken.unreachable) {
    // A worker may learn of its neighbour's death before we do.
    report_interruption();
    fail_because_of(*shards_[number_of(*broken.unreachable)].peer,
                    {ErrorCode::no_worker,
                     fmt::format("worker {} cannot reach it: {}", reporter.address, cause.what())});
  } else {
    fail_because_of(reporter, cause);
  }
  service_.cluster.review();
}

void Replica::fail_because_of(Peer& culprit, const Error& why) {
  culprit.shun(culprit.blamed_for(why));
  abandon(culprit.trouble());
  service_.cluster.note_fault(culprit.trouble(), true);
}

StreamId Replica::note_stream(const RemoteCall& call) {
  if (!service_.placer.subgraph.has_state || !call.affinity->id) return 0;
  return streams_.try_emplace(*call.affinity->id, call.affinity->id).first->first;
}

void Replica::forget_ended_streams() {
  // A call that was cancelled may be yet to start on a shard, and would make the state again.
  const auto is_cancelled = [](const auto& flight) { return flight.second.call == nullptr; };
  if (phase_ == Phase::ended || std::ranges::any_of(flights_, is_cancelled)) return;
  std::erase_if(streams_, [&](const auto& stream) {
    if (!stream.second.expired()) return false;
    for (const Placed& shard : shards_) shard.peer->send(protocol::Forget{shard.id, stream.first});
    return true;
  });
}

void Replica::tick() {
  forget_ended_streams();
  last_peak_ = std::exchange(peak_, flights_.size());
}

std::vector<std::uint32_t> Replica::staying_outputs(const RemoteCall& call) const {
  std::vector<std::uint32_t> outputs;
  for (const auto& [output, reader] : call.stays) {
    const std::vector<std::size_t>& keepers = (*keepers_)[output];
    const auto has_it = [&](std::size_t worker) { return std::ranges::count(keepers, worker) > 0; };
    if (!reader || std::ranges::all_of(readers_[*reader], has_it)) outputs.push_back(output);
  }
  return outputs;
}

std::uint32_t Replica::most_running() {
  // Steps that share their products on one worker leave it together, and would stay together for
  // good, with one worker busy at a time. So each worker takes only its part of them.
  peak_ = std::max(peak_, flights_.size() + 1);
  return (std::max(peak_, last_peak_) + groups_ - 1) / groups_;
}

void Replica::start(RemoteCall& call) {
  Residents& residents = service_.cluster.residents;
  residents.release_unclaimed();
  protocol::Keeping keeping{.results = staying_outputs(call)};
  std::shared_ptr<Claim> kept =
      keeping.results.empty() ? nullptr : residents.open(call, keepers_, keeping);
  const std::uint32_t company = kept && team_.size() > 1 ? most_running() : 0;
  std::ranges::fill(call.outputs, Value());
  const StreamId stream = note_stream(call);
  const CallId id = ++last_call_;
  call.timelines.assign(call.is_traced ? shards_.size() : 0, {});
  // Every shard hears from the client, so that a `Cancel` cannot reach it before the call does.
  std::optional<Error> refusal;
  for (const Placed& shard : shards_) {
    try {
      if (call.reads_states) {
        shard.peer->send(protocol::ReadStates{shard.id, id});
      } else if (!refusal) {
        protocol::Feed feed{.shard = shard.id,
                            .call = id,
                            .is_traced = call.is_traced,
                            .stream = stream,
                            .keeping = keeping,
                            .most_running = company};
        call.fill(feed, shard.layout, &shard - shards_.data(), shards_.size());
        residents.supply(call, shard.layout, feed);
        shard.peer->feed(std::move(feed));
      }
    } catch (...) {
      refusal = shard.peer->blamed_for(current_error());
    }
    if (refusal)
      shard.peer->send(protocol::Feed{.shard = shard.id, .call = id, .is_skipped = true});
  }
  const std::size_t replies = shards_.size() + (call.reads_states ? 0 : deposits_);
  Flight& flight = flights_[id] = {&call, replies, std::move(kept)};
  timings.note_start(flights_.size() + service_.waiting() - 1);
  if (refusal) cancel(id, flight).end_with(*refusal);
}

RemoteCall& Replica::cancel(CallId id, Flight& flight) {
  for (const Placed& shard : shards_) {
    if (flight.awaited > 0) shard.peer->send(protocol::Cancel{shard.id, id});
  }
  return *std::exchange(flight.call, nullptr);
}

void Replica::drop_stopped_calls() {
  for (auto& [id, flight] : flights_) {
    if (flight.call != nullptr && flight.call->is_stopped()) cancel(id, flight).skip();
  }
}

void Replica::take(protocol::Reply& reply) {
  const std::size_t number = number_of(reply.shard);
  const auto found = flights_.find(reply.call);
  require(found != flights_.end(), "it answered a call that was not made");
  Flight& flight = found->second;
  if (flight.call != nullptr && !reply.is_receipt) fill_in(flight, number, reply);
  timings.note_reply(number, reply);
  --flight.awaited;
  if (flight.call != nullptr && reply.error) {
    cancel(reply.call, flight).end_with(shards_[number].peer->blamed_for(*reply.error));
  }
  if (flight.awaited > 0) return;
  if (const auto ended = flights_.extract(found); flight.call != nullptr)
    land(*flight.call, flight);
  const bool was_on_trial = service_.quarantine.is_on_trial();
  service_.quarantine.note_answer(*this, was_on_trial && service_.has_replays());
  phase_ == Phase::retiring || was_on_trial ? service_.cluster.review() : service_.dispatch();
}

void Replica::land(RemoteCall& call, Flight& flight) {
  const std::chrono::duration<double> time = TimePoint::clock::now() - flight.started;
  timings.note_end(time.count());
  try {
    if (flight.kept) service_.cluster.residents.close(call, std::move(flight.kept), time.count());
  } catch (...) {
    return call.end_with(current_error());
  }
  call.ended.complete();
}

void Replica::fill_in(const Flight& flight, std::size_t number, protocol::Reply& reply) const {
  RemoteCall& call = *flight.call;
  const Placed& shard = shards_[number];
  if (call.is_traced) {
    call.timelines[number] = {shard.peer->address, shard.peer->clock_lead(), shard.layout.sources,
                              std::move(reply.timeline)};
  }
  if (reply.error) return;
  for (auto& [name, value] : reply.states) call.states.add(std::move(name), std::move(value));
  put_into(call.outputs, reply.values);
  for (const auto& [output, dtype, shape] : reply.kept) {
    require(flight.kept && shape.is_static() && dtypes::all.contains(dtype),
            "it kept what it was not asked to");
    Holding& holding = *flight.kept->holding;
    holding.entries[wire::Reader::checked(output, holding.entries.size())] = {dtype, shape};
    holding.location.has_stayed[output] = true;
  }
}

void Replica::review() {
  for (const Placed& shard : shards_) {
    if (phase_ < Phase::retiring && shard.peer->is_leaving()) retire(shard.peer->trouble());
  }
  if (phase_ == Phase::retiring && flights_.empty())
    abandon({ErrorCode::no_worker, home->why_gone});
}

void Replica::retire(const Error& why) {
  if (phase_ == Phase::loading || flights_.empty()) return abandon(why);
  phase_ = Phase::retiring;
  *home = {nullptr, why.what()};
}

void Replica::abandon(const Error& why) {
  if (std::exchange(phase_, Phase::ended) == Phase::ended) return;
  service_.quarantine.forget(*this);
  if (home->replica != nullptr) *home = {nullptr, why.what()};
  for (const Placed& shard : shards_) {
    if (shard.peer->shards.erase(shard.id) > 0) shard.peer->send(protocol::Unload{shard.id});
  }
  const auto flights = std::exchange(flights_, {});
  for (const auto& [id, flight] : std::views::reverse(flights)) {
    if (flight.call != nullptr) service_.take_back(*flight.call, why);
  }
}

void Replica::interrupt(const Error& why) {
  report_interruption();
  abandon(why);
}

void Replica::report_interruption() const {
  if (phase_ != Phase::loading && flights_.empty()) return;
  std::vector<const Peer*> workers;
  for (const Placed& shard : shards_) workers.push_back(shard.peer);
  service_.quarantine.note_interruption(*this, std::move(workers), phase_ == Phase::loading);
  service_.cluster.network.post_after(Quarantine::pause,
                                      [weak = service_.cluster.weak_from_this()] {
                                        if (const auto cluster = weak.lock()) cluster->review();
                                      });
}

bool Replica::has_replays() const {
  return std::ranges::any_of(std::views::values(flights_), [](const Flight& flight) {
    return flight.call != nullptr && flight.call->losses > 0;
  });
}

std::size_t Replica::weight_bytes_on(std::size_t worker) const {
  std::size_t bytes = 0;
  for (const Placed& shard : shards_) {
    if (shard.layout.seat.worker == worker && phase_ != Phase::ended) bytes += shard.weight_bytes;
  }
  return bytes;
}

void Replica::describe(std::vector<ModelPart>& shards) const {
  for (const Placed& shard : shards_) {
    ModelPart& shown = shards.emplace_back(
        ModelPart{.worker = shard.peer->address,
                  .device = shard.layout.seat.device,
                  .portion = ir::name_of_subgraph(service_.number),
                  .weight_bytes = shard.weight_bytes,
                  .cost = std::chrono::duration_cast<std::chrono::nanoseconds>(
                      std::chrono::duration<double>(shard.layout.seconds / shard.threads)),
                  .received_bytes = static_cast<std::size_t>(shard.layout.received_bytes)});
    for (const ir::Node* const node : shard.layout.own_nodes) shown.nodes.push_back(node->name);
  }
}

}  // namespace troupe::actors
