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

/// With its first `count` outputs brought to the CPU.
Result on_host(RuntimeCore& runtime, const Result& result, std::size_t count) try {
  if (count == 0 || !result.ok()) return result;
  Outputs outputs;
  for (const auto& [name, value] : result.outputs()) {
    const bool moves = outputs.size() < count && value.is_tensor();
    outputs.add(name, moves ? runtime.transfer(value.tensor(), Device()) : value);
  }
  return Result(std::move(outputs));
} catch (...) {
  return Result(current_error());
}

}  // namespace

HostedShard::HostedShard(Server& server, Link& owner, protocol::Load load, std::size_t bytes)
    : client(owner), weight_bytes(bytes), server_(server), load_(std::move(load)) {}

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
  call.inputs.resize(model_->program.signature.inputs.size());
  put_into(call.inputs, feed.values);
  call.is_skipped |= feed.is_skipped;
  call.accepted = feed.accepted;
  if (feed.stream != 0) call.stream = feed.stream;
  if (shortage) call.error = shortage;
  if (feed.is_traced) call.observer = std::make_shared<TimelineObserver>();
  if (call.feeds < load_.senders) return;
  if (call.error) {
    const Result refusal(*call.error);
    return finish(feed.call, &refusal);
  }
  call.is_skipped ? finish(feed.call, nullptr) : run(feed.call, call);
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
  // The variables of a shard that trains stay on its device, and so at first do all of its outputs.
  const std::size_t fetched =
      load_.membership ? model_->program.signature.outputs.size() - load_.membership->variables : 0;
  call.request->then([weak = weak_from_this(), id, &runtime = *server_.runtime,
                      &network = server_.network, fetched](const Result& ended) {
    network.post_or_run([weak, id, result = on_host(runtime, ended, fetched)] {
      if (const auto self = weak.lock()) self->finish(id, &result);
    });
  });
  call.request->submit(std::move(inputs), std::nullopt);
}

void HostedShard::finish(CallId id, const Result* result) {
  const auto call = calls_.extract(id);
  if (result != nullptr && !result->ok() && is_workers_fault(result->error()))
    return give_up(result->error());
  protocol::Reply reply{load_.shard, id};
  if (call.mapped().observer) reply.timeline = call.mapped().observer->take();
  // The links of a team carry only its shares.
  std::size_t fed = training_ ? links_.size() : 0;
  std::vector<Value> outputs;
  try {
    if (result != nullptr) {
      for (const NamedValue& output : result->outputs()) outputs.push_back(output.value);
      reply.values = protocol::pick(outputs, load_.results);
      for (; fed < links_.size(); ++fed) {
        forward(fed,
                {.call = id, .values = protocol::pick(outputs, load_.forwards[fed].handovers)});
      }
    }
  } catch (...) {
    reply.error = current_error();
  }
  for (; fed < links_.size(); ++fed) forward(fed, {.call = id, .is_skipped = true});
  if (training_) training_->finish(id, outputs);
  answer(std::move(reply));
}

void HostedShard::forward(std::size_t number, protocol::Feed feed) {
  feed.shard = load_.forwards[number].shard;
  if (links_[number]) return links_[number]->send(std::move(feed));
  server_.network.post([server = server_.shared_from_this(), feed = std::move(feed)]() mutable {
    server->feed(feed, std::nullopt);
  });
}

void HostedShard::answer(protocol::Reply reply) {
  const CallId id = reply.call;
  try {
    client.send(std::move(reply));
  } catch (...) {
    client.send(protocol::Reply{load_.shard, id, current_error()});
  }
}

}  // namespace troupe::actors
