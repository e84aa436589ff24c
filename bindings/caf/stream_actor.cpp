#include "bindings/caf/stream_actor.hpp"

#include "bindings/caf/errors.hpp"
#include "bindings/caf/serialization.hpp"

namespace troupe::bindings {
namespace {

/// A stage may take an item and emit nothing, so room can come without a delivery to announce it.
constexpr std::chrono::milliseconds retry_interval(1);

std::shared_ptr<const Pipeline> living(const std::weak_ptr<const Pipeline>& pipeline) {
  if (auto locked = pipeline.lock()) return locked;
  throw Error(ErrorCode::shut_down, "the pipeline has shut down");
}

std::string stream_named(const std::string& key) { return "stream \"" + key + '"'; }

/// The answer to a message that has no other result.
template <class Work>
caf::result<void> outcome_of(const Work& work) try {
  work();
  return {};
} catch (...) {
  return current_caf_error();
}

}  // namespace

StreamActor::StreamActor(caf::actor_config& config, std::shared_ptr<Lifeline> lifeline,
                         std::weak_ptr<const Pipeline> pipeline,
                         const PipelineActorOptions& options)
    : RequestActor(config, std::move(lifeline),
                   [pipeline](Item item, const PipelineRequestOptions& given) {
                     return living(pipeline)->submit(std::move(item), given);
                   }),
      pipeline_(std::move(pipeline)),
      options_(options) {}

caf::message_handler StreamActor::handlers() {
  return RequestActor::handlers().or_else(
      [this](messages::Push& message) { return outcome_of([&] { push(message); }); },
      [this](const messages::Open& message) { return outcome_of([&] { open(message); }); },
      [this](const messages::Close& message) { return outcome_of([&] { close(message); }); },
      [this](const messages::Cancel& message) { return outcome_of([&] { cancel(message); }); });
}

// What owners ask for.

void StreamActor::open(const messages::Open& open) {
  const caf::strong_actor_ptr owner = current_sender();
  const std::string& key = open.key;
  if (!owner) {
    throw Error(ErrorCode::invalid_argument, stream_named(key) + " needs a sender to own it");
  }
  if (streams_.contains(key)) {
    throw Error(ErrorCode::invalid_argument, stream_named(key) + " has not ended yet");
  }
  const std::uint64_t number = stream_count_++;
  const auto on_result = [this, to = inbox, key, number](const Delivery& delivery) {
    to->post(errand_for(this, key, number, [delivery](StreamActor& self, OwnedStream& stream) {
      self.deliver(stream, delivery);
    }));
  };
  const auto on_end = [this, to = inbox, key, number](StreamEnd end) {
    to->post(errand_for(this, key, number,
                        [end](StreamActor& self, OwnedStream& stream) { self.end(stream, end); }));
  };
  const PipelineStream handle =
      living(pipeline_)->open(key, {.on_result = on_result,
                                    .on_end = on_end,
                                    .priority = open.priority,
                                    .idle_timeout = open.idle_timeout,
                                    .ends_on_failure = open.ends_on_failure});
  streams_.emplace(key, OwnedStream{handle, number, owner, ctrl()});
  keys_.emplace(owner->address(), key);
  retain(owner);
}

StreamActor::OwnedStream& StreamActor::senders_stream(const std::string& key) {
  const auto found = streams_.find(key);
  if (found == streams_.end()) {
    throw Error(ErrorCode::invalid_argument, stream_named(key) + " is not open");
  }
  if (found->second.owner != current_sender()) {
    throw Error(ErrorCode::invalid_argument, stream_named(key) + " belongs to another actor");
  }
  return found->second;
}

void StreamActor::push(messages::Push& push) {
  OwnedStream& stream = senders_stream(push.key);
  require_arrived(push.item);
  if (stream.is_closing) {
    throw Error(ErrorCode::invalid_argument, stream_named(push.key) + " has been closed");
  }
  stream.waiting.push_back({std::move(push), Clock::now(), make_response_promise()});
  advance(stream);
  if (stream.waiting.size() <= options_.max_waiting_pushes) return;
  stream.waiting.back().promise.deliver(
      make_error(Error(ErrorCode::overloaded, stream_named(stream.handle.key()) +
                                                  " is full, and is at its max_waiting_pushes of " +
                                                  std::to_string(options_.max_waiting_pushes))));
  stream.waiting.pop_back();
}

void StreamActor::close(const messages::Close& close) {
  OwnedStream& stream = senders_stream(close.key);
  stream.is_closing = true;
  advance(stream);
}

void StreamActor::cancel(const messages::Cancel& cancel) {
  OwnedStream& stream = senders_stream(cancel.key);
  stream.handle.cancel();
  refuse_waiting(stream, {ErrorCode::cancelled, "the stream was cancelled"});
}

// Pushes that wait for room.

void StreamActor::advance(OwnedStream& stream) {
  while (!stream.waiting.empty() && try_push(stream, stream.waiting.front())) {
    stream.waiting.pop_front();
  }
  if (stream.waiting.empty()) {
    if (stream.is_closing) stream.handle.close();
  } else if (!std::exchange(stream.has_timer, true)) {
    const auto retry = [](StreamActor& self, OwnedStream& same) {
      same.has_timer = false;
      self.advance(same);
    };
    delayed_send(this, retry_interval,
                 Errand{errand_for(this, stream.handle.key(), stream.number, retry)});
  }
}

bool StreamActor::try_push(OwnedStream& stream, WaitingPush& waiting) try {
  RequestOptions options = waiting.push.options;
  if (options.deadline) {
    const auto waited = Clock::now() - waiting.arrival;
    if (*options.deadline <= waited) {
      throw Error(ErrorCode::deadline_exceeded, "the item's deadline passed before it had room");
    }
    *options.deadline -= waited;
  }
  if (!stream.handle.try_push(waiting.push.item, options)) return false;
  waiting.promise.deliver(stream.pushes++);
  return true;
} catch (...) {
  waiting.promise.deliver(current_caf_error());
  return true;
}

void StreamActor::refuse_waiting(OwnedStream& stream, const Error& why) {
  for (WaitingPush& waiting : stream.waiting) waiting.promise.deliver(make_error(why));
  stream.waiting.clear();
}

// What the pipeline reports.

std::function<void()> StreamActor::errand_for(StreamActor* self, const std::string& key,
                                              std::uint64_t number, Work work) {
  return [self, key, number, work = std::move(work)] {
    const auto found = self->streams_.find(key);
    if (found != self->streams_.end() && found->second.number == number) work(*self, found->second);
  };
}

void StreamActor::deliver(OwnedStream& stream, const Delivery& delivery) {
  messages::Delivered message{.key = stream.handle.key(),
                              .sequence = delivery.sequence,
                              .stage = delivery.stage,
                              .error = failure_for(stream.owner, delivery.result)};
  if (!message.error) message.outputs = delivery.result.outputs();
  send(caf::actor_cast<caf::actor>(stream.owner), std::move(message));
  advance(stream);
}

void StreamActor::end(OwnedStream& stream, StreamEnd reason) {
  const std::string key = stream.handle.key();
  advance(stream);  // Each push that still waits gets the stream's own refusal.
  release(stream.owner);
  send(caf::actor_cast<caf::actor>(stream.owner), messages::Ended{key, reason});
  keys_.erase({stream.owner->address(), key});
  streams_.erase(key);
}

// Exits.

void StreamActor::abandon(const caf::actor_addr& client) {
  RequestActor::abandon(client);
  auto key = keys_.lower_bound({client, ""});
  for (; key != keys_.end() && key->first == client; key = keys_.erase(key)) {
    streams_.extract(key->second).mapped().handle.cancel();
  }
}

void StreamActor::on_exit() {
  const Error why = why_unfinished();
  const StreamEnd reason =
      why.code() == ErrorCode::shut_down ? StreamEnd::shut_down : StreamEnd::cancelled;
  while (!streams_.empty()) {
    OwnedStream& stream = streams_.begin()->second;
    stream.handle.cancel();
    refuse_waiting(stream, why);
    end(stream, reason);
  }
  RequestActor::on_exit();
}

}  // namespace troupe::bindings
