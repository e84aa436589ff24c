#pragma once

#include <caf/intrusive_ptr.hpp>
#include <deque>

#include "actors/cluster/transport/transit.hpp"
#include "actors/scheduler/clock.hpp"

namespace troupe::actors {

class Network;
class Socket;

inline constexpr std::size_t largest_chunk = std::size_t{256} << 10;
/// The most bytes that are on their way and not yet credited.
inline constexpr std::size_t link_window = std::size_t{4} << 20;

/// Everything on a connection starts with one of these.
struct LinkFrame {
  enum class Kind : std::uint64_t {
    /// Its number is how many bytes of messages follow.
    chunk = 1,
    /// So many of them have been taken in.
    credit = 2,
    ping = 3,
    /// Its number is the time on the sender's clock.
    pong = 4,
    /// Each end's first, whose number is its version. It reads "TROUPE\r\n".
    greeting = 0x0A0D4550554F5254,
  };

  Kind kind;
  std::uint64_t number;
};

/// A connection that carries messages, in order. It belongs to the network's thread, and closes
/// when it is destroyed.
///
/// Messages go out in chunks, on credit, so heartbeats pass between the chunks of a large one.
class Link : public std::enable_shared_from_this<Link> {
 public:
  class Owner {
   public:
    /// What it throws closes the link. `shortage` is as in `Arrival`.
    virtual void receive(Link& link, protocol::Message& message,
                         const std::optional<Error>& shortage) = 0;
    /// Called once, and never from inside another call. The error has only the cause.
    virtual void closed(Link& link, const Error& why) = 0;

   protected:
    ~Owner() = default;
  };

  Link(Network& network, std::weak_ptr<Owner> owner, bool was_accepted);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  /// Throws if the message cannot be written. On a link that has closed it does nothing.
  void send(const protocol::Message& message);
  void close(const Error& why);

  /// Whether it was closed because nothing came.
  bool fell_silent() const;

  /// How far the other end's steady clock is ahead of ours, within half a round trip.
  std::chrono::nanoseconds clock_lead() const { return clock_lead_; }

  // For the network and the socket.

  void attach(caf::intrusive_ptr<Socket> socket);
  void receive(std::string_view bytes);
  /// Why a connection ended. An empty `cause` is replaced by a guess.
  static Error loss(const std::string& cause, bool was_greeted);
  void lose_socket(const std::string& cause) { close(loss(cause, is_greeted_)); }
  void tick();

 private:
  void write(LinkFrame frame);
  void greet();
  void ping();
  void pump();

  void take_frame(LinkFrame frame);
  void take_greeting(LinkFrame frame);
  void take_pong(std::uint64_t their_time);
  void take_chunk(std::string_view bytes);

  Network& network_;
  const std::weak_ptr<Owner> owner_;
  const bool was_accepted_;
  /// Null before it has connected, and once it has closed.
  caf::intrusive_ptr<Socket> socket_;
  bool is_closed_ = false;
  bool has_greeted_ = false;
  bool is_greeted_ = false;
  /// Whether it has been greeted and, if it was dialled, has had a message. Until then nothing that
  /// comes counts as a sign of life.
  bool is_open_ = false;
  int silent_ticks_ = 0;

  std::deque<Departure> departures_;
  std::size_t credit_ = link_window;

  /// What has come of the next frame.
  std::string frame_;
  std::size_t chunk_left_ = 0;
  std::size_t uncredited_ = 0;
  Arrival arrival_;

  std::optional<TimePoint> pinged_;
  std::chrono::nanoseconds best_round_trip_ = longest_wait;
  std::chrono::nanoseconds clock_lead_{};
};

}  // namespace troupe::actors
