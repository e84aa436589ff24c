#include "actors/cluster/worker/hosted_shard.hpp"

#include "actors/cluster/transport/timelines.hpp"
#include "actors/cluster/worker/server.hpp"
#include "actors/cluster/worker/shard_loader.hpp"
#include "actors/cluster/worker/training_state.hpp"
#include "actors/model/request.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// Whether another worker could still run the call.
bool is_workers_fault(const Error& error) {
  return error.code() == ErrorCode::shut_down || error.code() == ErrorCode::device_lost;
}

}  // namespace

HostedShard::HostedShard(Server& server, Link& owner, Holdings& holdings, protocol::Load load,
                         std::size_t bytes)
    : client(owner),
      weight_bytes(bytes),
      server_(server),
      holdings_(holdings),
      load_(std::move(load)) {}

HostedShard::~HostedShard() {
  warn_if_throws("unloading a shard", [&] {
    for (const auto& [id, call] : calls_) {
      if (call.request) call.request->cancel();
    }
    // With it go its weights, and the objects of its custom operators.
    server_.network.chores.add([model = std::move(model_), streams = std::move(streams_)] {});
  });
}

void HostedShard::start() {
  loader_ = std::make_shared<ShardLoader>(load_, server_.cache);
  for (const protocol::Forward& next : load_.forwards) {
    auto& link = links_.emplace_back();
    require(!next.is_deposit || next.incarnation != server_.incarnation,
            "it asked for a deposit on the same worker");
    if (next.incarnation == server_.incarnation) continue;
    link = server_.network.dial(next.address, weak_from_this());
    unanswered_.push_back(link.get());
  }
  if (load_.membership) join_team(*load_.membership);
  go_on_loading();
}

void HostedShard::join_team(protocol::Membership membership) {
  require(std::ranges::count(links_, nullptr) == 0, "it put two of a team on one worker");
  const auto send = [weak = weak_from_this(), &network = server_.network](std::size_t rank,
                                                                          protocol::Share share) {
    network.post([weak, rank, share = std::move(share)]() mutable {
      const auto self = weak.lock();
      if (!self) return;
      const std::size_t number = rank < self->training_->rank ? rank : rank - 1;
      share.shard = self->load_.forwards[number].shard;
      try {
        self->links_[number]->send(share);
      } catch (...) {
        self->training_->give_up(share.call, current_error());
      }
    });
  };
  training_ = std::make_unique<TrainingState>(membership, links_.size() + 1, send);
}

const protocol::Forward& HostedShard::forward_of(const Link& link) const {
  return load_
      .forwards[std::ranges::find(links_, &link, &std::shared_ptr<Link>::get) - links_.begin()];
}

void HostedShard::receive(Link& link, protocol::Message& message,
                          const std::optional<Error>& /*shortage*/) {
  const auto* const status = std::get_if<protocol::Status>(&message);
  require(status != nullptr, "it sent what only a client may get");
  if (status->incarnation != forward_of(link).incarnation) {
    return link.close({ErrorCode::no_worker, "from here, that is the address of another worker"});
  }
  if (std::erase(unanswered_, &link) > 0) go_on_loading();
}

void HostedShard::closed(Link& link, const Error& why) { give_up(why, forward_of(link).shard); }

void HostedShard::give_up(const Error& why, std::optional<ShardId> unreachable) {
  loader_.reset();
  if (!std::exchange(is_broken_, true))
    client.send(protocol::Broken{load_.shard, why, unreachable});
}

void HostedShard::go_on_loading() {
  if (!loader_ || !unanswered_.empty()) return;
  while (const auto number = loader_->next_to_fetch())
    client.send(protocol::Fetch{load_.shard, *number});
  if (loader_->has_all()) compile();
}

void HostedShard::take(protocol::Weight& weight, const std::optional<Error>& shortage) {
  if (shortage) return give_up(*shortage);
  if (!loader_) return;
  server_.counters.received_weight_bytes += weight.tensor.bytes().size();
  loader_->take(weight);
  go_on_loading();
}

void HostedShard::compile() {
  server_.network.chores.add([weak = weak_from_this(), loader = std::exchange(loader_, nullptr),
                              server = server_.shared_from_this()] {
    if (weak.expired()) return;
    std::shared_ptr<LoadedModel> model;
    std::optional<Error> error;
    try {
      model = loader->compile(server->runtime);
    } catch (...) {
      error = current_error();
    }
    server->network.post([weak, loader, server, model = std::move(model), error] {
      const auto self = weak.lock();
      if (!self) return;
      loader->add_to(server->cache);
      if (error) return self->give_up(*error);
      try {
        self->outlets_ =
            std::make_shared<Outlets>(self->load_, model->program.signature, *server->runtime);
      } catch (...) {
        return self->give_up(current_error());
      }
      self->model_ = model;
      self->client.send(protocol::Loaded{self->load_.shard});
    });
  });
}

void HostedShard::take(protocol::Feed& feed, const std::optional<Error>& shortage) {
  constexpr std::size_t most_calls = 1 << 17;
  require(model_ != nullptr, "it fed a shard that is not loaded");
  require(calls_.size() < most_calls, "it has more than {} calls under way", most_calls);
  Call& call = calls_[feed.call];
  require(++call.feeds <= load_.senders, "it fed a call too often");
  if (shortage) call.error = shortage;
  bind_inputs(call, feed);
  call.is_skipped |= feed.is_skipped;
  call.accepted = feed.accepted;
  if (feed.stream != 0) call.stream = feed.stream;
  if (feed.keeping.holding != 0) call.keeping = std::move(feed.keeping);
  if (feed.most_running != 0) call.most_running = feed.most_running;
  if (feed.is_traced) call.observer = std::make_shared<TimelineObserver>();
  if (call.feeds < load_.senders) return;
  if (call.error || call.is_skipped) return finish(feed.call, {.error = call.error});
  ready_.push_back(feed.call);
  start_ready_calls();
}

void HostedShard::bind_inputs(Call& call, protocol::Feed& feed) {
  const std::size_t bytes = protocol::bytes_in(feed.values);
  call.received_bytes += bytes;
  server_.counters.received_bytes += bytes;
  call.inputs.resize(model_->program.signature.inputs.size());
  try {
    widen(*server_.runtime, feed.values);
    for (const protocol::Recall& recall : feed.recalls) {
      Tensor tensor = holdings_.recall(recall);
      if (tensor.device() != load_.device) tensor = server_.runtime->transfer(tensor, Device());
      feed.values.push_back({recall.input, std::move(tensor)});
    }
  } catch (const Error& error) {
    if (!call.error) call.error = error;
  }
  put_into(call.inputs, feed.values);
}

void HostedShard::start_ready_calls() {
  while (!ready_.empty()) {
    const CallId id = ready_.front();
    Call& call = calls_.at(id);
    if (call.most_running != 0 && running_ >= call.most_running) return;
    ready_.pop_front();
    run(id, call);
  }
}

void HostedShard::take(protocol::Deposit& deposit, const std::optional<Error>& shortage) {
  protocol::Reply receipt{
      .shard = load_.shard, .call = deposit.call, .error = shortage, .is_receipt = true};
  receipt.received_bytes = protocol::bytes_in(deposit.values);
  server_.counters.received_bytes += receipt.received_bytes;
  try {
    if (deposit.holding != 0) holdings_.add(deposit.holding, deposit.values, shortage);
  } catch (const Error& error) {
    receipt.error = error;
  }
  answer(std::move(receipt));
}

void HostedShard::take(protocol::Share& share, const std::optional<Error>& shortage) {
  require(training_ != nullptr, "it sent a share to a shard that does not train");
  training_->take(share, shortage);
}

void HostedShard::take(const protocol::Cancel& cancel) {
  const auto found = calls_.find(cancel.call);
  if (found == calls_.end()) return;
  const Error& why = found->second.error.emplace(ErrorCode::cancelled, "the request was cancelled");
  if (found->second.request) found->second.request->cancel();
  if (training_) training_->give_up(cancel.call, why);
  if (std::erase(ready_, cancel.call) > 0) finish(cancel.call, {.error = why});
}

void HostedShard::take(const protocol::ReadStates& read) {
  require(model_ != nullptr, "it read a shard that is not loaded");
  server_.network.chores.add(
      [weak = weak_from_this(), model = model_, read, &network = server_.network] {
        protocol::Reply reply{read.shard, read.call};
        try {
          for (auto& [name, value] : model->states())
            reply.states.push_back({name, std::move(value)});
        } catch (...) {
          reply.error = current_error();
        }
        network.post([weak, reply] {
          if (const auto self = weak.lock()) self->answer(reply);
        });
      });
}

void HostedShard::take(const protocol::Forget& forget) {
  // The objects of custom operators may take long to destroy.
  if (auto ended = streams_.extract(forget.stream)) {
    server_.network.chores.add([state = std::move(ended.mapped())] {});
  }
}

std::shared_ptr<Affinity> HostedShard::state_of(StreamId stream) {
  constexpr std::size_t most_streams = 1 << 20;
  if (stream == 0 || !model_->line) return nullptr;
  require(streams_.size() < most_streams, "it has more than {} streams with state", most_streams);
  std::shared_ptr<Affinity>& state = streams_[stream];
  if (!state) state = model_->new_state();
  return state;
}

void HostedShard::run(CallId id, Call& call) {
  try {
    if (training_) training_->complete(call.inputs, call.accepted);
  } catch (...) {
    return give_up(current_error());
  }
  Inputs inputs;
  for (const Port& port : model_->program.signature.inputs) {
    inputs.add(port.name, std::move(call.inputs[inputs.size()]));
  }
  ++server_.counters.requests;
  call.request = std::make_shared<Request>(model_, nullptr, state_of(call.stream));
  call.request->watch_with(call.observer);
  if (training_) call.request->join(training_->collective_of(id));
  call.request->keep_caches(outlets_->caches_for(call.keeping));
  call.request->then([weak = weak_from_this(), id, outlets = outlets_, keeping = call.keeping,
                      &network = server_.network](const Result& result) {
    auto task = [weak, id, yield = outlets->sort(result, keeping)]() mutable {
      const auto self = weak.lock();
      if (!self) return;
      self->note_busy(TimePoint::clock::now());
      --self->running_;
      self->finish(id, std::move(yield));
      self->start_ready_calls();
    };
    keeping.holding != 0 ? network.courier.take(std::move(task), Courier::Company::on_this_thread)
                         : network.post_or_run(std::move(task));
  });
  note_busy(TimePoint::clock::now());
  ++running_;
  call.request->submit(std::move(inputs), std::nullopt);
}

void HostedShard::note_busy(TimePoint now) {
  const std::chrono::nanoseconds elapsed = now - std::exchange(counted_until_, now);
  if (running_ == 0) return;
  busy_ += elapsed;
  server_.busy += elapsed;
}

ShardStatus HostedShard::status() const {
  return {model_ ? model_->written.name() : "", load_.device, weight_bytes, calls_.size()};
}

void HostedShard::finish(CallId id, Yield yield) {
  const auto node = calls_.extract(id);
  const Call& call = node.mapped();
  if (yield.error && is_workers_fault(*yield.error)) return give_up(*yield.error);
  protocol::Reply reply{.shard = load_.shard,
                        .call = id,
                        .error = yield.error,
                        .values = std::move(yield.results),
                        .timeline = call.observer ? call.observer->take() : protocol::Timeline(),
                        .busy_nanoseconds = static_cast<std::uint64_t>(busy_.count()),
                        .received_bytes = call.received_bytes};
  busy_ = {};
  // The links of a team carry only its shares.
  std::size_t fed = training_ ? links_.size() : 0;
  try {
    for (const auto& [number, tensor, dtype] : yield.kept)
      reply.kept.push_back({number, dtype, tensor.shape()});
    if (!yield.kept.empty()) holdings_.add(call.keeping.holding, std::move(yield.kept));
    for (; fed < yield.forwarded.size(); ++fed)
      forward(fed, id, call.keeping.holding, &yield.forwarded[fed]);
  } catch (...) {
    reply.error = current_error();
  }
  for (; fed < links_.size(); ++fed) forward(fed, id, 0, nullptr);
  if (training_) training_->finish(id, yield.outputs);
  answer(std::move(reply));
}

void HostedShard::forward(std::size_t number, CallId id, HoldingId holding,
                          std::vector<protocol::Slot>* values) {
  const protocol::Forward& next = load_.forwards[number];
  protocol::Feed feed{.shard = next.shard, .call = id, .is_skipped = values == nullptr};
  if (values != nullptr) feed.values = std::move(*values);
  server_.counters.sent_bytes += protocol::bytes_in(feed.values);
  if (next.is_deposit)
    return links_[number]->send(protocol::Deposit{next.shard, id, holding, std::move(feed.values)});
  if (links_[number]) return links_[number]->send(std::move(feed));
  server_.network.post([server = server_.shared_from_this(), feed = std::move(feed)]() mutable {
    server->feed(feed, std::nullopt);
  });
}

void HostedShard::answer(protocol::Reply reply) {
  const CallId id = reply.call;
  server_.counters.sent_bytes += protocol::bytes_in(reply.values);
  try {
    client.send(std::move(reply));
  } catch (...) {
    client.send(protocol::Reply{load_.shard, id, current_error()});
  }
}

}  // namespace troupe::actors
