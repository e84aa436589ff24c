#include "actors/cluster/transport/socket.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <caf/actor_system.hpp>
#include <caf/io/abstract_broker.hpp>
#include <caf/policy/tcp.hpp>

#include "actors/cluster/transport/crypto.hpp"
#include "actors/cluster/transport/network.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

auto or_blank(const auto& found) { return found ? *found : std::decay_t<decltype(*found)>(); }

}  // namespace

namespace net = caf::io::network;

Socket::Stream::Stream(net::default_multiplexer& multiplexer, int descriptor, Socket& owner)
    : stream(multiplexer, descriptor), owner_(owner) {}

void Socket::Stream::handle_event(net::operation operation) {
  const std::scoped_lock lock(owner_.network_.turn);
  is_drained_ = false;
  handle_event_impl(operation, *this);
  if (tls && !has_shaken_hands_) owner_.flush();
}

net::rw_state Socket::Stream::read_some(std::size_t& count, int descriptor, void* bytes,
                                        std::size_t size) {
  if (tls) return noting_failure(tls->read_some(count, descriptor, bytes, size));
  if (is_drained_) return State::indeterminate;
  const State outcome = caf::policy::tcp::read_some(count, descriptor, bytes, size);
  is_drained_ = count < size;
  return outcome;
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

Socket::Socket(Network& network, net::default_multiplexer& multiplexer, Descriptor& descriptor,
               bool was_accepted)
    : scribe(net::conn_hdl_from_socket(descriptor.get())),
      network_(network),
      stream_(multiplexer, descriptor.release(), *this) {
  if (!multiplexer.system().has_openssl_manager()) return;
  try {
    stream_.tls = caf::openssl::make_session(multiplexer.system(), stream_.fd(), was_accepted);
  } catch (const std::runtime_error& error) {
    take_tls_failure();
    fail(ErrorCode::no_worker, "our own TLS files cannot be used: {}", error.what());
  }
  // A quick peer's answer fails the handshake here, and a slow one's later, for the same reason.
  if (!stream_.tls) throw Link::loss(take_tls_failure(), false);
}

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
  if (network_.defers_flush(*this)) return;
  // Left to itself, CAF would first ask epoll whether it may write, which takes three more calls. A
  // TLS write that is held up must be repeated from the same buffer, so CAF has to take over at
  // once.
  const bool can_hand_over = network_.is_own_thread();
  std::size_t count = 0;
  if ((can_hand_over || !is_secure()) &&
      stream_.write_some(count, stream_.fd(), waiting.data(), waiting.size()) ==
          Stream::State::success) {
    waiting.erase(waiting.begin(), waiting.begin() + static_cast<std::ptrdiff_t>(count));
  }
  if (can_hand_over) return stream_.flush(this);
  if (!waiting.empty()) network_.post([self = caf::intrusive_ptr<Socket>(this)] { self->flush(); });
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

std::string Socket::addr() const { return or_blank(net::remote_addr_of_fd(stream_.fd())); }

std::uint16_t Socket::port() const { return or_blank(net::remote_port_of_fd(stream_.fd())); }

bool Door::Acceptor::try_accept(int& accepted, int listening) {
  accepted = accept4(listening, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted >= 0) return true;
  if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) passivate();
  return false;
}

Door::Door(Network& network, net::default_multiplexer& multiplexer, Descriptor& descriptor,
           Welcome welcome)
    : doorman(net::accept_hdl_from_socket(descriptor.get())),
      network_(network),
      welcome_(std::move(welcome)),
      acceptor_(multiplexer, descriptor.release()) {}

bool Door::new_connection() {
  const std::scoped_lock lock(network_.turn);
  Descriptor accepted(acceptor_.accepted_socket());
  // Nothing on the multiplexer's thread would catch it.
  if (!detached()) warn_if_throws("accepting a connection", [&] { welcome_(accepted); });
  return true;
}

void Door::graceful_shutdown() {
  acceptor_.graceful_shutdown();
  detach(&acceptor_.backend(), false);
}

std::string Door::addr() const { return or_blank(net::local_addr_of_fd(acceptor_.fd())); }

std::uint16_t Door::port() const { return or_blank(net::local_port_of_fd(acceptor_.fd())); }

}  // namespace troupe::actors
