#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <vector>

#include "actors/cluster/transport/address.hpp"
#include "actors/cluster/transport/chores.hpp"
#include "actors/cluster/transport/courier.hpp"
#include "actors/cluster/transport/link.hpp"
#include "actors/model/runtime_core.hpp"
#include "actors/scheduler/private_system.hpp"
#include "actors/scheduler/spin.hpp"
#include "support/fork.hpp"
#include "support/function_ref.hpp"

namespace troupe::actors {

class Door;

/// What lives on the network's thread: a worker's server, or a model's cluster.
class Tenant {
 public:
  virtual void tick() {}
  /// Some request has been stopped.
  virtual void look_for_stops() {}
  /// It must let go of its links, and end whatever waits for it.
  virtual void stop() = 0;

 protected:
  ~Tenant() = default;
};

/// How something ended that another thread waits for.
struct Outcome {
  /// Throws its failure.
  void wait() {
    ended.wait();
    if (failure) std::rethrow_exception(failure);
  }

  std::exception_ptr failure;
  Completion ended;
};

/// A runtime's connections. One CAF broker has them all, and everything that uses them runs inside
/// that actor, or in its place.
///
/// CAF loads modules only when a system is built, so the network has a system of its own, which is
/// made on first use.
class Network final : public Feature, private ProcessBound {
 public:
  using Task = std::function<void()>;

  /// So many ticks make up `NetworkOptions::patience`.
  static constexpr int ticks_of_patience = 12;

  explicit Network(RuntimeCore& runtime);

  // For any thread.

  /// Has the broker run `task`. After `stop`, and in the child of a fork, it is dropped.
  void post(Task task) const;
  /// For a task that only sends: it runs on this thread if the broker is idle, which saves waking
  /// that. The caller holds a pass of the gate.
  void post_or_run(Task task);
  /// Like `post`, but it waits, and throws what the task does. The caller holds a pass of the gate.
  void run(FunctionRef<void()> task) const;
  /// Tells every tenant to `look_for_stops`, soon.
  void note_stop() override;
  /// Stops a tenant, and lets go of it.
  void dismiss(std::shared_ptr<Tenant> tenant) noexcept;
  /// Stops every tenant, and admits no more.
  void evict() override;
  void stop() override;

  // For the broker.

  /// False inside a task that `post_or_run` runs in its place.
  bool is_own_thread() const;
  /// Runs the tasks, and only then flushes the sockets that they have written to.
  void run_with_one_write(std::span<const Task> tasks);
  /// Says whether it will flush the socket later, for that reason.
  bool defers_flush(Socket& socket);
  /// Like `post`, after a while. Only for the broker's own thread.
  void post_after(std::chrono::nanoseconds delay, Task task);
  /// Throws `shut_down` after `evict`.
  void admit(std::shared_ptr<Tenant> tenant);
  /// A failure to connect closes the link.
  std::shared_ptr<Link> dial(const std::string& address, std::weak_ptr<Link::Owner> owner);
  std::shared_ptr<Link> accept(Descriptor& connection, std::weak_ptr<Link::Owner> owner);
  caf::intrusive_ptr<Door> open_door(Descriptor& listening,
                                     std::function<void(Descriptor&)> welcome);
  /// Has the application's handler called elsewhere, since it may take long.
  void warn_later(std::string text);

  const NetworkOptions options;
  /// For the tensors that come.
  BufferPool& memory;
  Chores chores;
  Courier courier;
  /// Whoever holds it is the broker.
  BriefMutex turn;

 private:
  class Broker;
  class Postbox;

  /// The pass makes a runtime that shuts down meanwhile wait until it knows of the network.
  Network(RuntimeCore& runtime, const Gate::Pass& pass);

  std::shared_ptr<Link> make_link(std::weak_ptr<Link::Owner> owner, bool was_accepted);
  void connect(Link& link, Descriptor& connection, bool was_accepted);
  void tick();

  PrivateSystem system_;
  /// Threads that are still connecting share it, and may outlive the network.
  const std::shared_ptr<Postbox> postbox_;
  Broker* broker_ = nullptr;
  std::thread::id thread_;
  std::atomic<bool> has_stop_to_note_ = false;

  std::vector<std::shared_ptr<Tenant>> tenants_;
  std::vector<std::weak_ptr<Link>> links_;
  /// Null unless it defers.
  std::vector<caf::intrusive_ptr<Socket>>* unflushed_ = nullptr;
  bool is_ticking_ = false;
  bool has_evicted_ = false;
};

}  // namespace troupe::actors
