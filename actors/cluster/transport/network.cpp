#include "actors/cluster/transport/network.hpp"

#include <pthread.h>
#include <sys/eventfd.h>

#include <caf/actor_system_config.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/send.hpp>
#include <csignal>

#include "actors/cluster/transport/socket.hpp"
#include "actors/scheduler/thread_pool.hpp"
#include "support/fail.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(troupe::actors::Network::Task)

namespace troupe::actors {
namespace {

/// CAF ends the process if it cannot have an epoll descriptor and a pipe, and prints if it cannot
/// then have a socket, with which it lists the machine's interfaces.
void require_descriptors() {
  const Descriptor first(eventfd(0, EFD_CLOEXEC));
  const Descriptor second(eventfd(0, EFD_CLOEXEC));
  const Descriptor third(eventfd(0, EFD_CLOEXEC));
  const Descriptor fourth(eventfd(0, EFD_CLOEXEC));
  if (fourth.get() < 0)
    fail(ErrorCode::io, "the network cannot start: {}", std::generic_category().message(errno));
}

/// Starts the multiplexer's thread in its constructor, as `PrivateSystem` requires. CAF's own does
/// so later.
class Middleman final : public caf::io::middleman {
 public:
  explicit Middleman(caf::actor_system& owner)
      : middleman(owner), multiplexer_(&owner), poller_([this] { poll(); }) {
    multiplexer_.thread_id(poller_.get_id());
  }
  ~Middleman() override { stop_polling(); }

  caf::io::network::multiplexer& backend() override { return multiplexer_; }

  void stop() override {
    stop_polling();
    middleman::stop();
  }

 private:
  void poll() {
    pthread_setname_np(pthread_self(), "troupe-network");
    while (is_polling_) multiplexer_.poll_once(true);
  }

  /// What is left for the multiplexer then runs on the calling thread.
  void stop_polling() {
    if (!poller_.joinable()) return;
    multiplexer_.post([this] { is_polling_ = false; });
    poller_.join();
    multiplexer_.thread_id(std::this_thread::get_id());
  }

  caf::io::network::default_multiplexer multiplexer_;
  bool is_polling_ = true;
  std::thread poller_;
};

/// Nothing is ever published, so CAF's own protocol, with its spawn server, has no connection.
void configure(caf::actor_system_config& config, const NetworkOptions& options) {
  require_descriptors();
  start_openssl();
  config.module_factories.emplace_back(
      [](caf::actor_system& system) { return new Middleman(system); });
  config.set("middleman.attach-utility-actors", true).set("middleman.workers", 0);
  config.set("middleman.manual-multiplexing", true);
  if (options.tls.empty()) return;
  const Credentials credentials(absolute(options.tls));
  credentials.check();
  config.load<caf::openssl::manager>();
  config.openssl_certificate = credentials.certificate;
  config.openssl_key = credentials.key;
  config.openssl_cafile = credentials.authority;
  // CAF reads the key for each connection. If it has become an encrypted one, and there is no
  // passphrase to try, OpenSSL asks for one at the terminal.
  config.openssl_passphrase = "none";
}

NetworkOptions checked_options(NetworkOptions options) {
  using namespace std::chrono_literals;
  require(options.patience >= 100ms && options.patience <= 24h,
          "the network's patience must be from 0.1 s to a day");
  require(options.tls.empty() || !options.insecure,
          "a network cannot both use TLS and be insecure");
  return options;
}

void run_guarded(const Network::Task& task) noexcept {
  warn_if_throws("a task of the network", task);
}

}  // namespace

class Network::Broker final : public caf::io::broker {
 public:
  Broker(caf::actor_config& config, BriefMutex& turn) : broker(config), turn_(turn) {
    set_default_handler(caf::drop);
  }

  resume_result resume(caf::execution_unit* unit, std::size_t most_messages) override {
    const std::scoped_lock lock(turn_);
    return broker::resume(unit, most_messages);
  }

  caf::io::network::default_multiplexer& multiplexer() {
    return static_cast<caf::io::network::default_multiplexer&>(backend());
  }

 private:
  caf::behavior make_behavior() override {
    return {
        [this](const caf::io::new_data_msg& data) {
          if (auto scribe = by_id(data.handle)) {
            static_cast<Socket&>(*scribe).deliver({data.buf.data(), data.buf.size()});
          }
        },
        [](const Task& task) { run_guarded(task); },
    };
  }

  BriefMutex& turn_;
};

class Network::Postbox {
 public:
  void post(Task task) {
    const std::scoped_lock lock(mutex_);
    if (broker_) caf::anon_send(broker_, std::move(task));
  }
  void lead_to(caf::actor broker) {
    const std::scoped_lock lock(mutex_);
    broker_.swap(broker);
  }

 private:
  std::mutex mutex_;
  caf::actor broker_;
};

Network::Network(RuntimeCore& runtime) : Network(runtime, runtime.enter()) {}

Network::Network(RuntimeCore& runtime, const Gate::Pass& /*pass*/)
    : options(checked_options(runtime.options.network)),
      memory(*runtime.cpu().memory),
      courier(*this, runtime.gate()),
      system_(Drive::threads,
              [&](caf::actor_system_config& config) { configure(config, options); }),
      postbox_(std::make_shared<Postbox>()) {
  caf::actor_system& system = system_.system();
  caf::actor_config config(&system.middleman().backend());
  auto broker = caf::make_actor<Broker, caf::actor>(system.next_actor_id(), system.node(), &system,
                                                    config, turn);
  broker_ = caf::actor_cast<Broker*>(broker);
  thread_ = broker_->multiplexer().thread_id();
  broker_->launch(config.host, /*lazy=*/false, /*hide=*/true);
  postbox_->lead_to(std::move(broker));
  runtime.cpu().threads.give_way();
}

void Network::post(Task task) const {
  // A child shares the pipe that wakes the broker, and would wake its parent's.
  if (!is_inherited()) postbox_->post(std::move(task));
}

void Network::post_after(std::chrono::nanoseconds delay, Task task) {
  // A broker that has quit keeps its mail, so a message that named it as sender would keep it
  // alive.
  caf::delayed_anon_send(caf::actor_cast<caf::actor>(broker_), delay, std::move(task));
}

void Network::post_or_run(Task task) {
  if (is_own_thread() || !turn.try_lock()) return post(std::move(task));
  const std::scoped_lock lock(std::adopt_lock, turn);
  run_guarded(task);
}

void Network::run_with_one_write(std::span<const Task> tasks) {
  std::vector<caf::intrusive_ptr<Socket>> written;
  unflushed_ = &written;
  for (const Task& task : tasks) run_guarded(task);
  unflushed_ = nullptr;
  for (const auto& socket : written) socket->flush();
}

bool Network::defers_flush(Socket& socket) {
  if (unflushed_ != nullptr &&
      std::ranges::count(*unflushed_, &socket, &caf::intrusive_ptr<Socket>::get) == 0)
    unflushed_->emplace_back(&socket);
  return unflushed_ != nullptr;
}

bool Network::is_own_thread() const { return std::this_thread::get_id() == thread_; }

void Network::run(FunctionRef<void()> task) const {
  require_own_process();
  Outcome outcome;
  post([&] {
    try {
      task();
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    outcome.ended.complete();
  });
  outcome.wait();
}

void Network::note_stop() {
  if (has_stop_to_note_.exchange(true)) return;
  post([this] {
    has_stop_to_note_ = false;
    for (const auto& tenant : tenants_) tenant->look_for_stops();
  });
}

void Network::admit(std::shared_ptr<Tenant> tenant) {
  if (has_evicted_) fail(ErrorCode::shut_down, "the runtime has shut down");
  tenants_.push_back(std::move(tenant));
  if (!std::exchange(is_ticking_, true)) post([this] { tick(); });
}

void Network::dismiss(std::shared_ptr<Tenant> tenant) noexcept try {
  post([this, tenant = std::move(tenant)] {
    if (std::erase(tenants_, tenant) > 0) tenant->stop();
  });
} catch (...) {
  warn_of_exception("closing connections");
}

void Network::evict() {
  run([&] {
    has_evicted_ = true;
    for (const auto& tenant : std::exchange(tenants_, {})) tenant->stop();
  });
}

void Network::stop() {
  chores.stop();
  run([&] { broker_->quit(); });
  postbox_->lead_to(nullptr);
  system_.stop();
}

void Network::tick() {
  // A runtime that has no use for the network any more never wakes.
  is_ticking_ = !tenants_.empty();
  if (!is_ticking_) return;
  post_after(options.patience / ticks_of_patience, [this] { tick(); });
  std::erase_if(links_, [](const auto& weak) {
    const auto link = weak.lock();
    if (link) link->tick();
    return !link;
  });
  for (const auto& tenant : tenants_) tenant->tick();
}

std::shared_ptr<Link> Network::make_link(std::weak_ptr<Link::Owner> owner, bool was_accepted) {
  auto link = std::make_shared<Link>(*this, std::move(owner), was_accepted);
  links_.push_back(link);
  return link;
}

void Network::connect(Link& link, Descriptor& connection, bool was_accepted) try {
  auto socket = caf::make_counted<Socket>(*this, broker_->multiplexer(), connection, was_accepted);
  broker_->add_scribe(socket);
  link.attach(std::move(socket));
} catch (...) {
  link.close(current_error());
}

std::shared_ptr<Link> Network::dial(const std::string& address, std::weak_ptr<Link::Owner> owner) {
  auto link = make_link(std::move(owner), false);
  // Nothing can interrupt the lookup of a name, so nobody waits for this thread.
  const auto attempt = [this, address, rules = options, postbox = postbox_,
                        weak = std::weak_ptr(link)] {
    std::function<void(Link&)> outcome;
    try {
      outcome = [this, connection = connect_to(Address::parse(address), rules)](Link& dialled) {
        connect(dialled, *connection, false);
      };
    } catch (...) {
      outcome = [error = current_error()](Link& dialled) { dialled.close(error); };
    }
    postbox->post([weak, outcome] {
      if (const auto dialled = weak.lock()) outcome(*dialled);
    });
  };
  try {
    std::thread([attempt] {
      // Any signal handler fails a `connect` that has a timeout, even one with SA_RESTART.
      sigset_t all{};
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      warn_if_throws("connecting to a worker", attempt);
    }).detach();
  } catch (...) {
    link->close(current_error());
  }
  return link;
}

std::shared_ptr<Link> Network::accept(Descriptor& connection, std::weak_ptr<Link::Owner> owner) {
  auto link = make_link(std::move(owner), true);
  connect(*link, connection, true);
  return link;
}

caf::intrusive_ptr<Door> Network::open_door(Descriptor& listening,
                                            std::function<void(Descriptor&)> welcome) {
  auto door = caf::make_counted<Door>(*this, broker_->multiplexer(), listening, std::move(welcome));
  broker_->add_doorman(door);
  return door;
}

void Network::warn_later(std::string text) {
  chores.add([text = std::move(text)] { warn(text); });
}

}  // namespace troupe::actors
