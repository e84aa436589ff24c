#pragma once

#include <atomic>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/monitorable_actor.hpp>
#include <memory>
#include <span>
#include <vector>

#include "actors/scheduler/job.hpp"
#include "actors/scheduler/route.hpp"
#include "messaging/tensor/payload.hpp"
#include "support/prefetch.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::Payload)

namespace troupe::actors {

class ThreadPool;

/// The CAF message that one edge carries. An edge carries one at a time, so the receiver keeps the
/// envelope and it is sent again for every request, with no allocation.
class Envelope final : public caf::mailbox_element,
                       public caf::detail::tuple_vals_impl<caf::type_erased_tuple, Payload> {
 public:
  Payload& payload() { return std::get<0>(data()); }

  caf::type_erased_tuple& content() override { return *this; }
  const caf::type_erased_tuple& content() const override { return *this; }
  caf::message move_content_to_message() override;
  caf::message copy_content_to_message() const override;
  void request_deletion(bool /*decremented*/) const noexcept override {}

  /// For a node: which of its inputs this is. Asking the plan would miss the cache.
  std::size_t input = signal;
  /// In a report from a body to its control-flow node: which iteration, or which branch, it is of.
  std::int64_t activation = 0;
  Stamp stamp;
};

/// A CAF actor with numbered ports, and an envelope for each.
class Receiver : public caf::monitorable_actor {
 public:
  Receiver(caf::actor_config& config, std::size_t port_count);

  void enqueue(caf::mailbox_element_ptr message, caf::execution_unit* unit) final;

  std::span<Envelope> mailbox() { return mailbox_; }

 protected:
  /// Called on the sender's thread when one of its envelopes has been filled.
  virtual void accept(Envelope& envelope, caf::execution_unit* unit) noexcept = 0;

 private:
  std::vector<Envelope> mailbox_;
};

/// An actor that fires once each of its ports has had a message. It has none of the behaviour
/// stack, timeouts or streams of an event-based actor, and a hop costs a fifth as much.
class LeanActor : public Receiver, public Job {
 public:
  LeanActor(caf::actor_config& config, ThreadPool& pool, std::size_t port_count);

 protected:
  /// Called with the mailbox full, which it must empty, and after each `schedule`.
  virtual void fire(ExecutionUnit& unit) noexcept = 0;
  /// Has the actor run: next, if `unit` is one of its device's.
  void schedule(caf::execution_unit* unit) noexcept;

 private:
  void accept(Envelope& envelope, caf::execution_unit* unit) noexcept final;
  void run(ExecutionUnit& unit) noexcept final;

  ThreadPool& pool_;
  std::atomic<std::size_t> awaited_;
};

/// An actor's routes, resolved to the actors of one frame.
class Outbox {
 public:
  Outbox() = default;
  Outbox(const Routes& routes, std::span<Receiver* const> actors,
         const caf::strong_actor_ptr& sender);

  bool empty() const { return deliveries_.empty(); }
  void prefetch() const { troupe::prefetch(deliveries_); }
  /// Has the CPU fetch what `send` will touch of the first receiver.
  void prefetch_receivers() const {
    if (deliveries_.empty()) return;
    troupe::prefetch(deliveries_.front().envelope, sizeof(Envelope));
    troupe::prefetch(deliveries_.front().receiver, sizeof(LeanActor));
  }

  /// Sends each output along its routes, or `ending` in place of all of them if it has no value.
  ///
  /// After the last message, another thread may finish the request and reuse or destroy the frame,
  /// so this must be the last thing that an actor does.
  void send(std::span<Value> outputs, const Payload& ending, ExecutionUnit& unit) const noexcept;

 private:
  struct Delivery {
    Receiver* receiver;
    Envelope* envelope;
    std::size_t output;
    bool moves;
  };

  std::vector<Delivery> deliveries_;
};

}  // namespace troupe::actors
