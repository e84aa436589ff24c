#pragma once

// CAF's streams and TLS sessions, joined so that a write goes out at once and a failure has a
// cause.

#include <caf/io/doorman.hpp>
#include <caf/io/network/acceptor.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/stream.hpp>
#include <caf/io/scribe.hpp>
#include <caf/openssl/session.hpp>
#include <functional>
#include <memory>

#include "actors/cluster/transport/address.hpp"

namespace troupe::actors {

class Link;
class Network;

/// One connection of a broker.
class Socket final : public caf::io::scribe {
 public:
  /// It uses TLS if the system has the module for it. Throws if that cannot start.
  Socket(Network& network, caf::io::network::default_multiplexer& multiplexer,
         Descriptor& descriptor, bool was_accepted);

  bool is_secure() const { return stream_.tls != nullptr; }
  /// The bytes that wait behind those that are being written.
  std::size_t backlog() { return wr_buf().size(); }
  void write(std::string_view bytes);
  /// Hands the link what has come.
  void deliver(std::string_view bytes);

  void configure_read(caf::io::receive_policy::config config) override;
  void flush() override;
  /// Drops what the system has not taken yet, since a frozen peer would never read it.
  void graceful_shutdown() override;

  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  std::string addr() const override;
  std::uint16_t port() const override;
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }

  std::weak_ptr<Link> link;

 private:
  /// It is its own policy, in CAF's sense.
  class Stream final : public caf::io::network::stream {
   public:
    using State = caf::io::network::rw_state;

    Stream(caf::io::network::default_multiplexer& multiplexer, int descriptor, Socket& owner);

    void handle_event(caf::io::network::operation operation) override;
    State read_some(std::size_t& count, int descriptor, void* bytes, std::size_t size);
    State write_some(std::size_t& count, int descriptor, const void* bytes, std::size_t size);
    bool must_read_more(int descriptor, std::size_t threshold) const;

    /// Whether it can write. Before that, CAF would poll until the other end had answered.
    bool is_established();
    bool is_writing() const { return state_.writing; }

    std::unique_ptr<caf::openssl::session> tls;
    /// Why TLS failed, if it has.
    std::string failure;

   private:
    State noting_failure(State outcome);

    Socket& owner_;
    bool has_shaken_hands_ = false;
    /// Whether a read of this event has come up short, so that another would find nothing.
    bool is_drained_ = false;
  };

  void detach_from(caf::io::abstract_broker* broker) override;

  Network& network_;
  Stream stream_;
};

/// A listening socket of a broker. When the process has no descriptor for a connection, it leaves
/// the loop, which would spin, until `add_to_loop` is called.
class Door final : public caf::io::doorman {
 public:
  using Welcome = std::function<void(Descriptor&)>;

  Door(Network& network, caf::io::network::default_multiplexer& multiplexer, Descriptor& descriptor,
       Welcome welcome);

  bool new_connection() override;
  void graceful_shutdown() override;

  void launch() override { add_to_loop(); }
  void add_to_loop() override { acceptor_.activate(this); }
  void remove_from_loop() override { acceptor_.passivate(); }
  std::string addr() const override;
  std::uint16_t port() const override;

 private:
  /// It is its own policy, in CAF's sense.
  class Acceptor final : public caf::io::network::acceptor {
   public:
    using acceptor::acceptor;

    void handle_event(caf::io::network::operation operation) override {
      handle_event_impl(operation, *this);
    }
    bool try_accept(int& accepted, int listening);
  };

  Network& network_;
  Welcome welcome_;
  Acceptor acceptor_;
};

}  // namespace troupe::actors
