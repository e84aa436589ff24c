#pragma once

#include <caf/event_based_actor.hpp>
#include <map>
#include <unordered_map>

#include "bindings/caf/inbox.hpp"
#include "bindings/caf/lifeline.hpp"
#include "troupe/caf.hpp"

namespace troupe::bindings {

/// The actor behind a `ModelActor`, and the base of a pipeline's. It starts requests, keeps their
/// promises and monitors their requesters. Results come back to it through its inbox.
class RequestActor : public caf::event_based_actor {
 public:
  using Submit = std::function<Pending(Inputs, const PipelineRequestOptions&)>;

  RequestActor(caf::actor_config& config, std::shared_ptr<Lifeline> lifeline, Submit submit);

  const char* name() const override { return "troupe"; }
  caf::behavior make_behavior() override;
  void on_exit() override;

 protected:
  virtual caf::message_handler handlers();
  /// Cancels the work of a requester that has exited.
  virtual void abandon(const caf::actor_addr& client);
  virtual bool is_idle() const { return requests_.empty(); }

  /// A requester is monitored, once, while it has been retained more often than released.
  void retain(const caf::strong_actor_ptr& client);
  void release(const caf::strong_actor_ptr& client);

  /// Why `receiver` gets no outputs from `result`, if it does not.
  caf::error failure_for(const caf::strong_actor_ptr& receiver, const Result& result) const;
  /// What its exit does to the work that is unfinished.
  Error why_unfinished() const;

  const std::shared_ptr<Inbox> inbox;

 private:
  /// In this order, so that a requester's requests are neighbours.
  using Key = std::pair<caf::actor_addr, std::uint64_t>;
  struct Request {
    caf::response_promise promise;
    Pending pending;
  };

  void start(Inputs& inputs, const PipelineRequestOptions& options);
  void finish(const Key& key, const Result& result);
  /// After a shutdown it exits at once, and after a close when it has answered everything.
  void quit_if_stopped();

  std::shared_ptr<Lifeline> lifeline_;
  Submit submit_;
  Event::Status stop_ = Event::Status::scheduled;
  std::map<Key, Request> requests_;
  std::uint64_t request_count_ = 0;
  std::unordered_map<caf::actor_addr, std::size_t> retained_;
};

}  // namespace troupe::bindings
