#include "actors/cluster/client/cluster.hpp"

#include <algorithm>

#include "actors/cluster/client/peer.hpp"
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

class StateReading final : public RemoteCall {
 public:
  bool is_stopped() const override { return false; }
};

}  // namespace

Cluster::Cluster(Network& on, CompileOptions given)
    : network(on), options(std::move(given)), pinned_workers(workers_of_pins(options)) {}

Cluster::~Cluster() = default;

void Cluster::wait(FunctionRef<void()> begin, std::function<bool()> is_over) {
  Wait own{std::move(is_over)};
  network.run([&] {
    if (is_stopped_) throw shutting_down();
    begin();
    wait_ = &own;
    review();
  });
  own.outcome.wait();
}

std::vector<ir::Capacity> Cluster::connect() {
  const auto dial = [&] {
    network.admit(shared_from_this());
    for (const std::string& address : options.workers) {
      peers.emplace_back(std::make_shared<Peer>(*this, address))->dial();
    }
  };
  std::vector<ir::Capacity> capacities;
  wait(dial, [&] {
    if (!std::ranges::all_of(peers, &Peer::is_connected)) return false;
    std::map<std::uint64_t, const Peer*> seen;
    for (const auto& peer : peers) {
      const Peer& first = *seen.emplace(peer->status().incarnation, peer.get()).first->second;
      require(&first == peer.get(), "{} and {} are the same worker", first.address, peer->address);
      if (!peer->is_usable()) throw Error(peer->trouble());
      capacities.push_back({static_cast<double>(peer->status().threads), peer->status().room});
    }
    return true;
  });
  return capacities;
}

void Cluster::serve(Programme programme) {
  const auto open = [&] {
    close_services({ErrorCode::cancelled, "the rehearsal is over"});
    for (const auto& peer : peers) peer->forgive();
    digests_ = std::move(programme.digests);
    is_rehearsal_ = programme.is_rehearsal;
    for (ir::Subgraph& subgraph : programme.subgraphs) {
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

void Cluster::submit(std::size_t subgraph, RemoteCall& call) {
  network.post_or_run([this, subgraph, &call] {
    is_stopped_ ? call.end_with(shutting_down()) : services_[subgraph]->submit(call);
  });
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
  StateReading call;
  call.affinity = &affinity;
  call.reads_states = true;
  for (const std::size_t subgraph : keepers) {
    call.ended.reset();
    submit(subgraph, call);
    call.ended.wait();
    if (call.ending.failure) throw Error(*call.ending.failure);
  }
  return call.states;
}

void Cluster::review() {
  try {
    for (const auto& service : services_) {
      service->placer.review();
      service->dispatch();
    }
    if (wait_ != nullptr && wait_->is_over())
      std::exchange(wait_, nullptr)->outcome.ended.complete();
  } catch (...) {
    note_fault(current_error(), true);
  }
}

void Cluster::note_fault(const Error& fault, bool is_news) {
  if (wait_ != nullptr) {
    wait_->outcome.failure = std::make_exception_ptr(fault);
    std::exchange(wait_, nullptr)->outcome.ended.complete();
    is_rehearsal_ = true;
  } else if (is_news && !is_rehearsal_) {
    network.warn_later(fault.what());
  }
}

void Cluster::note_crash(const Peer& worker) {
  for (const auto& service : services_) service->note_crash(worker);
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
  for (const auto& peer : peers) peer->tick();
  for (const auto& service : services_) service->tick();
  review();
}

void Cluster::look_for_stops() {
  for (const auto& service : services_) service->drop_stopped_calls();
}

void Cluster::close_services(const Error& why) {
  for (const auto& service : std::exchange(services_, {})) service->close(why);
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
