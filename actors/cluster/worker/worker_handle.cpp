// The public handle of a server.

#include <caf/io/network/native_socket.hpp>

#include "actors/cluster/worker/server.hpp"
#include "actors/model/handles.hpp"
#include "actors/model/runtime_core.hpp"

namespace troupe {
namespace {

std::shared_ptr<actors::Server> start_server(const std::shared_ptr<actors::RuntimeCore>& runtime,
                                             const std::string& text,
                                             const WorkerOptions& options) {
  require(!runtime->cpu().threads.is_synchronous(), "a synchronous runtime cannot be a worker");
  require(options.max_connections > 0, "max_connections must be at least 1");
  actors::Address address = actors::Address::parse(text);
  const actors::Gate::Pass pass = runtime->enter();
  const actors::Network& network = runtime->feature<actors::Network>();
  std::shared_ptr<actors::Descriptor> listening;
  try {
    listening = listen_on(address, network.options);
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::no_worker ? ErrorCode::io : error.code(),
         "cannot listen on {}: {}", text, error.what());
  }
  if (const auto port = caf::io::network::local_port_of_fd(listening->get())) address.port = *port;
  auto server = std::make_shared<actors::Server>(runtime, address.text(), options);
  network.run([&] { server->open(*listening); });
  return server;
}

}  // namespace

Worker::Worker(const Runtime& runtime, const std::string& address, const WorkerOptions& options)
    : server_(actors::guarded(
          [&] { return start_server(RuntimeAccess::core(runtime), address, options); })) {}

Worker::Worker(Worker&&) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker old(std::move(other));
  std::swap(server_, old.server_);
  return *this;
}

Worker::~Worker() {
  if (!server_ || server_->is_inherited()) return;
  server_->network.dismiss(server_);
  warn_if_throws("closing a worker", [&] {
    // Its port is free once the broker has got to that.
    if (const actors::Gate::Pass pass = server_->runtime->gate().try_enter())
      server_->network.run([] {});
  });
}

const std::string& Worker::address() const { return actors::unmoved(server_)->address; }

WorkerCounters Worker::counters() const {
  const actors::Gate::Pass pass = actors::checked(server_)->runtime->enter();
  WorkerCounters counters;
  server_->network.run([&] { counters = server_->count(); });
  return counters;
}

bool Worker::drain(std::chrono::nanoseconds timeout) const {
  actors::Completion* drained = nullptr;
  if (const actors::Gate::Pass pass = actors::checked(server_)->runtime->gate().try_enter()) {
    server_->network.run([&] { drained = &server_->drain(); });
  }
  return drained == nullptr ||
         drained->wait(actors::after(std::chrono::steady_clock::now(), timeout));
}

}  // namespace troupe
