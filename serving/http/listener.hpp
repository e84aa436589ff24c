#pragma once

#include "serving/http/message.hpp"
#include "serving/http/options.hpp"

namespace troupe::serving {

/// An HTTP/1.1 server. One thread serves all its connections.
class Listener {
 public:
  /// Takes the address, but refuses connections until `start`.
  explicit Listener(const HttpOptions& options);
  ~Listener();

  /// HOST:PORT, with the port that it got.
  std::string address() const;
  std::uint16_t port() const;
  bool is_loopback() const;
  std::size_t connections() const;

  /// `helpers` is the number of threads for `run_aside`.
  void start(HttpHandler& handler, int helpers);
  /// For work that would hold up the other connections. It must not throw.
  void run_aside(std::function<void()> work) const;

  /// Takes no more connections, and closes each that it has after its next response. Says whether
  /// all have been closed within `timeout`.
  bool drain(std::chrono::nanoseconds timeout);
  /// Disconnects the clients that are left, and waits until their responders have been destroyed.
  /// It must follow `start`.
  void stop();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

/// Whether a host's name or address can only mean this machine. An IPv6 address may have brackets.
bool is_loopback_host(std::string_view host);

}  // namespace troupe::serving
