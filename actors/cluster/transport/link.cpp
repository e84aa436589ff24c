#include "actors/cluster/transport/link.hpp"

#include <cstring>

#include "actors/cluster/transport/network.hpp"
#include "actors/cluster/transport/socket.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Link::Link(Network& network, std::weak_ptr<Owner> owner, bool was_accepted)
    : network_(network), owner_(std::move(owner)), was_accepted_(was_accepted) {}

Link::~Link() {
  if (socket_) socket_->graceful_shutdown();
}

void Link::attach(caf::intrusive_ptr<Socket> socket) {
  socket_ = std::move(socket);
  socket_->link = weak_from_this();
  if (is_closed_) return std::exchange(socket_, nullptr)->graceful_shutdown();
  socket_->configure_read(caf::io::receive_policy::at_most(sizeof(LinkFrame)));
  // If our certificate is refused, a write could fail before the reason had been read.
  if (was_accepted_ || !socket_->is_secure()) greet();
}

void Link::close(const Error& why) {
  if (std::exchange(is_closed_, true)) return;
  departures_.clear();
  if (socket_) std::exchange(socket_, nullptr)->graceful_shutdown();
  network_.post([weak = weak_from_this(), why] {
    const auto link = weak.lock();
    if (const auto owner = link ? link->owner_.lock() : nullptr) owner->closed(*link, why);
  });
}

Error Link::loss(const std::string& cause, bool was_greeted) {
  const char* const guess = was_greeted ? "the connection was closed"
                                        : "it closed the connection at once; it may be full, or "
                                          "only one of us uses TLS, or it serves only its own user";
  return {ErrorCode::no_worker, cause.empty() ? guess : cause};
}

void Link::tick() {
  if (is_closed_) return;
  // Counting ticks, rather than time, blames nobody for a pause of our own.
  if (++silent_ticks_ > Network::ticks_of_patience) {
    const std::chrono::duration<double> patience = network_.options.patience;
    return close(
        {ErrorCode::no_worker, fmt::format("it did not answer for {:.3g} s", patience.count())});
  }
  if (!is_greeted_) return;
  ping();
  socket_->flush();
}

bool Link::fell_silent() const { return silent_ticks_ > Network::ticks_of_patience; }

void Link::write(LinkFrame frame) {
  socket_->write({reinterpret_cast<const char*>(&frame), sizeof frame});
}

void Link::greet() {
  if (std::exchange(has_greeted_, true)) return;
  write({LinkFrame::Kind::greeting, protocol_version});
  socket_->flush();
}

void Link::ping() {
  if (pinged_) return;
  pinged_ = TimePoint::clock::now();
  write({LinkFrame::Kind::ping, 0});
}

void Link::send(const protocol::Message& message) {
  if (is_closed_) return;
  // A thread that stands in for the broker has computing to get back to.
  constexpr std::size_t brief = std::size_t{32} << 10;
  if (departures_.emplace_back(message).bytes_left() <= brief && departures_.size() == 1)
    return pump();
  if (network_.is_own_thread()) return pump();
  network_.post([weak = weak_from_this()] {
    if (const auto link = weak.lock()) link->pump();
  });
}

void Link::pump() {
  while (is_greeted_ && !departures_.empty() && credit_ > 0) {
    Departure& next = departures_.front();
    std::size_t size = std::min({next.bytes_left(), credit_, largest_chunk});
    credit_ -= size;
    write({LinkFrame::Kind::chunk, size});
    while (size > 0) {
      const std::string_view piece = next.take(size);
      socket_->write(piece);
      size -= piece.size();
    }
    if (next.bytes_left() == 0) departures_.pop_front();
    socket_->flush();
  }
}

void Link::receive(std::string_view bytes) try {
  while (!bytes.empty() && !is_closed_) {
    const std::string_view piece =
        bytes.substr(0, chunk_left_ > 0 ? chunk_left_ : sizeof(LinkFrame) - frame_.size());
    bytes.remove_prefix(piece.size());
    if (chunk_left_ > 0) {
      take_chunk(piece);
      continue;
    }
    frame_ += piece;
    if (frame_.size() < sizeof(LinkFrame)) continue;
    LinkFrame frame{LinkFrame::Kind::chunk, 0};
    std::memcpy(&frame, frame_.data(), sizeof frame);
    frame_.clear();
    take_frame(frame);
  }
  if (is_open_) silent_ticks_ = 0;
  require(is_closed_ || socket_->backlog() <= 2 * link_window, "it asks for more than it reads");
} catch (...) {
  close({ErrorCode::no_worker, fmt::format("it broke the protocol: {}", current_error().what())});
}

void Link::take_frame(LinkFrame frame) {
  if (!is_greeted_) return take_greeting(frame);
  switch (frame.kind) {
    using enum LinkFrame::Kind;
    case chunk:
      require(frame.number <= largest_chunk, "a chunk has {} bytes, but may have at most {}",
              frame.number, largest_chunk);
      chunk_left_ = frame.number;
      return;
    case credit:
      require(frame.number <= link_window - credit_, "it gave credit for more than was sent");
      credit_ += frame.number;
      return pump();
    case ping:
      return write(
          {pong, static_cast<std::uint64_t>(TimePoint::clock::now().time_since_epoch().count())});
    case pong: return take_pong(frame.number);
    default: fail(ErrorCode::invalid_argument, "a frame is of no known kind");
  }
}

void Link::take_greeting(LinkFrame frame) {
  if (frame.kind != LinkFrame::Kind::greeting) {
    return close(
        {ErrorCode::no_worker, "it does not speak Troupe's protocol, or only it uses TLS"});
  }
  if (frame.number != protocol_version) {
    return close(
        {ErrorCode::no_worker, fmt::format("it speaks version {} of the protocol, and we speak {}",
                                           frame.number, protocol_version)});
  }
  is_greeted_ = true;
  is_open_ = was_accepted_;
  greet();
  ping();
  pump();
}

void Link::take_pong(std::uint64_t their_time) {
  const std::optional<TimePoint> sent = std::exchange(pinged_, std::nullopt);
  if (!sent) return;
  const std::chrono::nanoseconds round_trip = TimePoint::clock::now() - *sent;
  // A quick answer is the best guide, but clocks drift, so an old one counts for less and less.
  if (round_trip > best_round_trip_) {
    best_round_trip_ += best_round_trip_ / 8;
    return;
  }
  best_round_trip_ = round_trip;
  const auto our_time =
      static_cast<std::uint64_t>((*sent + round_trip / 2).time_since_epoch().count());
  clock_lead_ = std::chrono::nanoseconds(static_cast<std::int64_t>(their_time - our_time));
}

void Link::take_chunk(std::string_view bytes) {
  chunk_left_ -= bytes.size();
  uncredited_ += bytes.size();
  if (uncredited_ >= link_window / 4)
    write({LinkFrame::Kind::credit, std::exchange(uncredited_, 0)});
  while (!bytes.empty() && !is_closed_ && arrival_.fill(bytes, network_.memory)) {
    protocol::Message message = arrival_.decode();
    const std::optional<Error> shortage = std::exchange(arrival_, {}).shortage;
    is_open_ = true;
    if (const auto owner = owner_.lock()) owner->receive(*this, message, shortage);
  }
}

}  // namespace troupe::actors
