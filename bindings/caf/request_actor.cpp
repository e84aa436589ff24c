#include "bindings/caf/request_actor.hpp"

#include "bindings/caf/errors.hpp"
#include "bindings/caf/serialization.hpp"

namespace troupe::bindings {

RequestActor::RequestActor(caf::actor_config& config, std::shared_ptr<Lifeline> lifeline,
                           Submit submit)
    : caf::event_based_actor(config),
      inbox(std::make_shared<Inbox>(ctrl())),
      lifeline_(std::move(lifeline)),
      submit_(std::move(submit)) {}

caf::behavior RequestActor::make_behavior() {
  lifeline_->stopped.then([this, to = inbox](const Event& stopped) {
    to->post([this, status = stopped.query()] { stop_ = status; });
  });
  set_down_handler([this](const caf::down_msg& down) {
    retained_.erase(down.source);
    abandon(down.source);
    quit_if_stopped();
  });
  // By default, one requester that did not expect its answer would end the actor for all of them.
  set_error_handler([](const caf::error& /*error*/) {});
  set_default_handler(caf::drop);
  return handlers();
}

caf::message_handler RequestActor::handlers() {
  return {[this](Inputs& inputs) { start(inputs, {}); },
          [this](Inputs& inputs, const RequestOptions& options) {
            start(inputs, {.deadline = options.deadline});
          },
          [this](Inputs& inputs, const PipelineRequestOptions& options) { start(inputs, options); },
          [this](const Errand& errand) {
            errand.run();
            quit_if_stopped();
          }};
}

void RequestActor::start(Inputs& inputs, const PipelineRequestOptions& options) {
  caf::response_promise promise = make_response_promise();
  try {
    require_arrived(inputs);
    const Key key(caf::actor_cast<caf::actor_addr>(promise.source()), request_count_++);
    const Pending pending = submit_(std::move(inputs), options);
    pending.then([this, to = inbox, key](const Result& result) {
      to->post([this, key, result] { finish(key, result); });
    });
    requests_.emplace(key, Request{promise, pending});
    retain(promise.source());
  } catch (...) {
    promise.deliver(current_caf_error());
  }
}

void RequestActor::finish(const Key& key, const Result& result) {
  const auto request = requests_.extract(key);
  if (request.empty()) return;
  caf::response_promise& promise = request.mapped().promise;
  release(promise.source());
  if (caf::error failure = failure_for(promise.next(), result)) {
    promise.deliver(std::move(failure));
  } else {
    promise.deliver(result.outputs());
  }
}

caf::error RequestActor::failure_for(const caf::strong_actor_ptr& receiver,
                                     const Result& result) const try {
  if (!result.ok()) return make_error(result.error());
  if (receiver && receiver->node() != node()) require_sendable(result.outputs());
  return {};
} catch (...) {
  return current_caf_error();
}

void RequestActor::retain(const caf::strong_actor_ptr& client) {
  if (client && retained_[client->address()]++ == 0) monitor(client);
}

void RequestActor::release(const caf::strong_actor_ptr& client) {
  if (!client) return;
  const auto found = retained_.find(client->address());
  if (found == retained_.end() || --found->second > 0) return;
  demonitor(found->first);
  retained_.erase(found);
}

void RequestActor::abandon(const caf::actor_addr& client) {
  auto request = requests_.lower_bound({client, 0});
  while (request != requests_.end() && request->first.first == client) {
    request->second.pending.cancel();
    request = requests_.erase(request);
  }
}

void RequestActor::quit_if_stopped() {
  if (stop_ == Event::Status::failed) quit(make_error(why_unfinished()));
  if (stop_ == Event::Status::succeeded && is_idle()) quit();
}

Error RequestActor::why_unfinished() const {
  if (stop_ == Event::Status::failed) return {ErrorCode::shut_down, "the runtime has shut down"};
  return {ErrorCode::cancelled, "the actor has exited"};
}

void RequestActor::on_exit() {
  inbox->close();
  for (const auto& [client, count] : std::exchange(retained_, {})) demonitor(client);
  for (auto& [key, request] : requests_) {
    request.pending.cancel();
    request.promise.deliver(make_error(why_unfinished()));
  }
  // A handle to an actor that has exited must not keep the model in memory.
  requests_.clear();
  submit_ = nullptr;
  lifeline_.reset();
}

}  // namespace troupe::bindings
