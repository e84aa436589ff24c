#include "actors/cluster/client/cluster.hpp"

#include <algorithm>

#include "actors/cluster/client/peer.hpp"
#include "actors/cluster/client/resident_tensor.hpp"
#include "actors/cluster/client/service.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

Error shutting_down() { return {ErrorCode::shut_down, "the runtime has shut down"}; }

std::vector<std::size_t> workers_of_pins(const CompileOptions& options) {
  std::vector<std::size_t> workers;
  for (const Pin& pin : options.pins) {
    const auto found = std::ranges::find(options.workers, pin.worker);
    require(found != options.workers.end(),
            "node {} is pinned to {}, which is not among the workers", in_quotes(pin.node),
            in_quotes(pin.worker));
    workers.push_back(found - options.workers.begin());
  }
  return workers;
}

LinkStatus status_of(std::string from, const ir::LinkSpeed& link) {
  const std::chrono::duration<double> round_trip(2 * link.delay);
  return {std::move(from), link.bytes_per_second,
          std::chrono::duration_cast<std::chrono::nanoseconds>(round_trip)};
}

}  // namespace

std::shared_ptr<Cluster> Cluster::open(const std::shared_ptr<RuntimeCore>& runtime,
                                       const CompileOptions& options) {
  auto cluster = std::make_shared<Cluster>(runtime, options);
  // The cluster's weak copy keeps this function, so it has to let go by itself.
  auto end = [cluster, held = runtime](Cluster* same) mutable {
    same->network.dismiss(std::move(cluster));
    held.reset();
  };
  std::shared_ptr<Cluster> lease(cluster.get(), std::move(end));
  cluster->lease_ = lease;
  return lease;
}

Cluster::Cluster(const std::shared_ptr<RuntimeCore>& runtime, CompileOptions given)
    : core(runtime),
      network(runtime->feature<Network>()),
      options(std::move(given)),
      pinned_workers(workers_of_pins(options)) {}

Cluster::~Cluster() = default;

bool Cluster::takes(std::size_t input, const Tensor& resident) const {
  return takes_residents_[input] && ResidentTensor::of(resident)->cluster.get() == this;
}

void Cluster::wait(FunctionRef<void()> begin, std::function<bool()> is_over, bool is_strict) {
  Wait own{std::move(is_over), is_strict};
  network.run([&] {
    if (is_stopped_) throw shutting_down();
    begin();
    waits_.push_back(&own);
    review();
  });
  own.outcome.wait();
}

void Cluster::end_waits(FunctionRef<bool(const Wait&)> is_over) {
  std::erase_if(waits_, [&](Wait* each) {
    try {
      if (!is_over(*each)) return false;
    } catch (...) {
      each->outcome.failure = std::current_exception();
      is_rehearsal_ |= each->is_strict;
    }
    each->outcome.ended.complete();
    return true;
  });
}

void Cluster::dial() {
  network.admit(shared_from_this());
  for (const std::string& address : options.workers)
    peers.emplace_back(std::make_shared<Peer>(*this, peers.size(), address))->dial();
}

void Cluster::require_distinct(const Peer& peer) const {
  for (const auto& other : peers) {
    require(other.get() == &peer || !other->is_connected() || other->is_leaving() ||
                other->status().incarnation != peer.status().incarnation,
            "{} and {} are the same worker", peer.address, other->address);
  }
}

ir::Capacities Cluster::connect(bool measures) {
  ir::Capacities capacities;
  wait([&] { dial(); },
       [&] {
         if (!std::ranges::all_of(peers, &Peer::is_connected)) return false;
         for (const auto& peer : peers) {
           require_distinct(*peer);
           if (!peer->is_usable()) throw Error(peer->trouble());
         }
         if (measures) survey.begin();
         if (!survey.is_idle()) return false;
         for (const auto& peer : peers) capacities[peer->number] = survey.capacity_of(peer->number);
         return true;
       });
  return capacities;
}

std::vector<WorkerStatus> Cluster::examine() {
  std::vector<WorkerStatus> all;
  const auto is_over = [&] {
    const auto has_tried = [](const auto& peer) {
      return peer->is_connected() || peer->session() > 1;
    };
    if (!std::ranges::all_of(peers, has_tried)) return false;
    survey.begin();
    if (!survey.is_idle()) return false;
    for (const auto& peer : peers) {
      auto [from_client, report, next] = survey.findings(peer->number);
      WorkerStatus& status =
          all.emplace_back(peer->is_connected() ? report.status : WorkerStatus());
      status.address = peer->address;
      if (!peer->is_connected()) status.error = peer->trouble();
      if (status.error || !from_client) continue;
      status.shards.assign(report.shards.begin(), report.shards.end());
      status.links.push_back(status_of("", *from_client));
    }
    for (const auto& peer : peers) {
      if (const auto own = survey.findings(peer->number); own.next && own.report.onward)
        all[*own.next].links.push_back(status_of(peer->address, *own.report.onward));
    }
    return true;
  };
  wait([&] { dial(); }, is_over, false);
  return all;
}

void Cluster::serve(Programme programme) {
  const auto open = [&] {
    close_services({ErrorCode::cancelled, "the rehearsal is over"});
    for (const auto& peer : peers) peer->forgive();
    digests_ = std::move(programme.digests);
    is_rehearsal_ = programme.is_rehearsal;
    takes_residents_ = std::move(programme.takes_residents);
    captures_.clear();
    for (ir::Subgraph& subgraph : programme.subgraphs) {
      captures_.push_back(subgraph.captures);
      services_.push_back(std::make_unique<Service>(*this, services_.size(), std::move(subgraph)));
    }
  };
  wait(open, [&] {
    for (const auto& service : services_) {
      if (!service->placer.has_replica()) throw service->placer.why_unserved();
    }
    return std::ranges::none_of(services_,
                                [](const auto& each) { return each->placer.is_loading(); });
  });
}

void Cluster::submit(RemoteCall& call) {
  const auto task = [this, &call] { start(call); };
  call.continues() ? network.courier.take(task, Courier::Company::in_queue)
                   : network.post_or_run(task);
}

void Cluster::start(RemoteCall& call) {
  if (is_stopped_) return call.end_with(shutting_down());
  if (call.subgraph) return services_[*call.subgraph]->submit(call);
  try {
    if (residents.gather(call, nullptr)) call.ended.complete();
  } catch (...) {
    call.end_with(current_error());
  }
}

Peer* Cluster::find(const std::string& address) const {
  const auto found = std::ranges::find(peers, address, &Peer::address);
  return found != peers.end() ? found->get() : nullptr;
}

bool Cluster::is_moving() const {
  return std::ranges::any_of(services_, [](const auto& each) { return each->placer.is_moving(); });
}

void Cluster::add_worker(const std::string& address) {
  Address::parse(address);
  Peer* peer = nullptr;
  std::uint64_t session = 0;
  const auto is_named = [](const auto& each) {
    return each->membership != Peer::Membership::leaving;
  };
  const auto begin = [&] {
    peer = find(address);
    require(peer == nullptr || !is_named(peer), "the model has the worker {} already", address);
    require(std::cmp_less(std::ranges::count_if(peers, is_named), most_workers),
            "a model may have at most {} workers", most_workers);
    if (peer == nullptr)
      peer = peers.emplace_back(std::make_shared<Peer>(*this, peers.size(), address)).get();
    if (!options.replicate) survey.begin();
    peer->join();
    session = peer->session();
  };
  const auto has_joined = [&] {
    try {
      if (peer->session() != session || peer->is_leaving()) throw Error(peer->trouble());
      if (!peer->is_connected()) return false;
      require_distinct(*peer);
    } catch (...) {
      peer->leave();
      throw;
    }
    if (survey.is_idle()) peer->membership = Peer::Membership::member;
    return survey.is_idle();
  };
  wait(begin, has_joined, false);
  wait([] {}, [&] { return !is_moving(); }, false);
}

void Cluster::remove_worker(const std::string& address) {
  Peer* peer = nullptr;
  const auto begin = [&] {
    peer = find(address);
    require(peer != nullptr && peer->membership != Peer::Membership::leaving,
            "the model has no worker {}", address);
    require(std::ranges::count(peers, Peer::Membership::member, &Peer::membership) > 1,
            "{} is the model's only worker", address);
    for (const auto& service : services_) service->placer.require_can_spare(*peer);
    peer->leave();
  };
  wait(begin, [&] { return peer->shards.empty() && !is_moving(); }, false);
}

std::vector<ModelPart> Cluster::placement() const {
  std::vector<ModelPart> shards;
  network.run([&] {
    for (const auto& service : services_) {
      for (const auto& replica : service->placer.replicas()) {
        if (replica->phase() == Replica::Phase::serving) replica->describe(shards);
      }
    }
  });
  return shards;
}

NamedValues Cluster::states(Affinity& affinity) {
  std::vector<std::size_t> keepers;
  network.run([&] {
    for (const auto& service : services_) {
      if (service->placer.subgraph.has_state) keepers.push_back(service->number);
    }
  });
  PlainCall call;
  call.affinity = &affinity;
  call.reads_states = true;
  for (const std::size_t subgraph : keepers) {
    call.ended.reset();
    call.subgraph = subgraph;
    submit(call);
    call.wait();
  }
  return call.states;
}

void Cluster::review() {
  try {
    for (const auto& service : services_) {
      service->placer.review();
      service->dispatch();
    }
  } catch (...) {
    note_fault(current_error(), true);
  }
  end_waits([](const Wait& each) { return each.is_over(); });
}

void Cluster::note_fault(const Error& fault, bool is_news) {
  end_waits([&](const Wait& each) { return each.is_strict || is_stopped_ ? throw fault : false; });
  if (is_news && !is_rehearsal_) network.warn_later(fault.what());
}

void Cluster::note_crash(const Peer& worker) {
  for (const auto& service : services_) service->note_crash(worker);
}

const ir::Subgraph& Cluster::subgraph(std::size_t number) const {
  if (is_stopped_) throw shutting_down();
  return services_[number]->placer.subgraph;
}

std::size_t Cluster::weight_bytes_on(std::size_t worker) const {
  std::size_t bytes = 0;
  for (const auto& service : services_) {
    for (const auto& replica : service->placer.replicas())
      bytes += replica->weight_bytes_on(worker);
  }
  return bytes;
}

void Cluster::tick() {
  residents.release_unclaimed();
  residents.drop_stopped_calls();
  for (const auto& peer : peers) peer->tick();
  for (const auto& service : services_) service->tick();
  review();
}

void Cluster::look_for_stops() {
  residents.drop_stopped_calls();
  for (const auto& service : services_) service->drop_stopped_calls();
}

void Cluster::close_services(const Error& why) {
  for (const auto& service : std::exchange(services_, {})) service->close(why);
  residents.stop(why);
}

void Cluster::stop() {
  is_stopped_ = true;
  note_fault(shutting_down(), false);
  close_services(shutting_down());
  peers.clear();
}

void check_answer(const Value& value, const Type& wanted) {
  if (const Type given = Type::of(value); !ir::is_of_type(given, wanted)) {
    fail(ErrorCode::internal, "a worker gave {} in place of {}", given, wanted);
  }
}

}  // namespace troupe::actors
