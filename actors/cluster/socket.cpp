#include "actors/cluster/socket.hpp"

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/io/abstract_broker.hpp>
#include <caf/openssl/session.hpp>
#include <caf/policy/tcp.hpp>

#include "actors/cluster/crypto.hpp"
#include "actors/cluster/link.hpp"
#include "messaging/fail.hpp"

namespace troupe::actors {

namespace net = caf::io::network;

Socket::Stream::Stream(net::default_multiplexer& multiplexer, int descriptor, Socket& owner)
    : stream(multiplexer, descriptor), owner_(owner) {}

Socket::Stream::~Stream() = default;

void Socket::Stream::handle_event(net::operation operation) {
  handle_event_impl(operation, *this);
  if (tls && !has_shaken_hands_) owner_.flush();
}

net::rw_state Socket::Stream::read_some(std::size_t& count, int descriptor, void* bytes,
                                        std::size_t size) {
  if (!tls) return caf::policy::tcp::read_some(count, descriptor, bytes, size);
  return noting_failure(tls->read_some(count, descriptor, bytes, size));
}

net::rw_state Socket::Stream::write_some(std::size_t& count, int descriptor, const void* bytes,
                                         std::size_t size) {
  if (!tls) return caf::policy::tcp::write_some(count, descriptor, bytes, size);
  return noting_failure(tls->write_some(count, descriptor, bytes, size));
}

bool Socket::Stream::must_read_more(int descriptor, std::size_t threshold) const {
  return tls && tls->must_read_more(descriptor, threshold);
}

bool Socket::Stream::is_established() {
  if (!tls || has_shaken_hands_) return true;
  // An empty read only moves the handshake on, and is indeterminate once that is over.
  std::size_t count = 0;
  return has_shaken_hands_ = read_some(count, fd(), nullptr, 0) == State::indeterminate;
}

net::rw_state Socket::Stream::noting_failure(State outcome) {
  if (outcome != State::failure) return outcome;
  if (std::string cause = take_tls_failure(); failure.empty()) failure = std::move(cause);
  // If the multiplexer was not the caller, this makes it look.
  net::shutdown_read(fd());
  return outcome;
}

Socket::Socket(net::default_multiplexer& multiplexer, Descriptor& descriptor, bool was_accepted)
    : scribe(net::conn_hdl_from_socket(descriptor.get())),
      stream_(multiplexer, descriptor.release(), *this) {
  if (!multiplexer.system().has_openssl_manager()) return;
  try {
    stream_.tls = caf::openssl::make_session(multiplexer.system(), stream_.fd(), was_accepted);
  } catch (const std::runtime_error& error) {
    take_tls_failure();
    fail(ErrorCode::no_worker, "our own TLS files cannot be used: {}", error.what());
  }
  if (!stream_.tls) fail(ErrorCode::no_worker, "TLS could not start: {}", take_tls_failure());
}

Socket::~Socket() = default;

void Socket::write(std::string_view bytes) {
  wr_buf().insert(wr_buf().end(), bytes.begin(), bytes.end());
}

void Socket::deliver(std::string_view bytes) {
  // CAF clears what a read has left of its buffer, so that is large only while reads are.
  constexpr std::size_t least = std::size_t{4} << 10;
  configure_read(
      caf::io::receive_policy::at_most(std::clamp(4 * bytes.size(), least, largest_chunk)));
  if (const auto reader = link.lock()) reader->receive(bytes);
}

void Socket::configure_read(caf::io::receive_policy::config config) {
  stream_.configure_read(config);
  add_to_loop();
}

void Socket::flush() {
  std::vector<char>& waiting = wr_buf();
  if (detached() || waiting.empty() || stream_.is_writing() || !stream_.is_established()) return;
  // Left to itself, CAF would first ask epoll whether it may write, which takes three more calls.
  std::size_t count = 0;
  if (stream_.write_some(count, stream_.fd(), waiting.data(), waiting.size()) ==
      Stream::State::success) {
    waiting.erase(waiting.begin(), waiting.begin() + static_cast<std::ptrdiff_t>(count));
  }
  stream_.flush(this);
}

void Socket::graceful_shutdown() { detach(&stream_.backend(), false); }

void Socket::detach_from(caf::io::abstract_broker* broker) {
  const caf::intrusive_ptr<Socket> self(this);
  net::shutdown_both(stream_.fd());
  scribe::detach_from(broker);
  // The multiplexer says nothing about a stream that leaves in the turn in which it came.
  if (stream_.eventbf() == 0) stream_.removed_from_loop(net::operation::read);
  if (const auto reader = link.lock()) reader->lose_socket(stream_.failure);
}

std::string Socket::addr() const {
  const auto host = net::remote_addr_of_fd(stream_.fd());
  return host ? *host : "";
}

std::uint16_t Socket::port() const {
  const auto number = net::remote_port_of_fd(stream_.fd());
  return number ? *number : 0;
}

bool Door::new_connection() {
  Descriptor accepted(acceptor_.accepted_socket());
  if (!detached()) welcome_(accepted);
  return true;
}

}  // namespace troupe::actors
