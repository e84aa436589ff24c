#pragma once

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <deque>
#include <set>

#include "serving/http/body_charge.hpp"
#include "serving/http/options.hpp"

namespace troupe::serving {

namespace asio = boost::asio;
class Connection;
class Outbox;

/// What a listener's connections share. Only its thread uses the members that are not atomic.
struct Site {
  const HttpOptions options;
  std::optional<asio::ssl::context> tls{};
  HttpHandler* handler = nullptr;
  std::set<Connection*> connections{};
  std::atomic<std::size_t> connection_count = 0;
  /// The bytes of the large bodies whose requests have not been answered.
  std::atomic<std::size_t> buffered = 0;
  bool is_draining = false;
};

/// Reads a client's requests and writes the responses, one request at a time. A read is under way
/// even while a request is being answered, which is how it learns that the client has gone.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, asio::ip::tcp::socket socket);

  void start();
  /// The site has begun to drain.
  void wind_down();
  void close();

  /// Writes what has been put into the current request's outbox.
  void collect(Outbox& outbox);
  /// Calls `step`, and closes the connection if that throws, as it may when memory runs out.
  void attempt(const std::function<void()>& step) noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;

  enum class Phase : std::uint8_t {
    idle,
    reading,
    answering,
    /// The last response has been sent. Closing with unread bytes would make the client lose it.
    lingering,
    closed,
  };

  void read();
  void received(std::size_t size);
  void begin_request();
  void parse();
  /// Says whether the parser can go on without more bytes.
  bool feed_parser();
  void note_head();
  void admit_head();
  void dispatch();
  void turn_away(const Refusal& refusal);

  void queue_head(const HttpResponse& response, std::optional<std::size_t> length);
  void queue_response(HttpResponse response);
  void queue_chunk(std::string_view text);
  void write();
  void end_response();

  void expire_at(Clock::time_point time);
  void expire_when_idle() { expire_at(Clock::now() + site_.options.idle_timeout); }
  void check_deadline();

  /// A completion handler that keeps the connection, and calls `step` unless there is an error.
  template <class Step>
  auto then(Step step);

  Site& site_;
  asio::ip::tcp::socket socket_;
  std::optional<asio::ssl::stream<asio::ip::tcp::socket&>> tls_;
  asio::steady_timer timer_;
  Clock::time_point deadline_ = Clock::time_point::max();
  Phase phase_ = Phase::idle;
  /// Whether it came when there were too many, and so is only to be told that.
  bool is_surplus_ = false;

  /// Where the read under way puts its bytes, and those that the parser has yet to take.
  std::vector<char> landing_;
  std::string unparsed_;
  bool is_reading_ = false;
  std::unique_ptr<Parser> parser_;
  HttpRequest request_;
  std::shared_ptr<BodyCharge> charge_;
  bool keeps_alive_ = false;
  bool can_chunk_ = true;
  bool wants_body_ = true;

  std::shared_ptr<Outbox> outbox_;
  std::deque<std::string> unsent_;
  /// How much of the first has been sent.
  std::size_t sent_ = 0;
  bool is_writing_ = false;
  bool is_streaming_ = false;
  /// Whether all of the response has been queued.
  bool is_answered_ = false;
};

}  // namespace troupe::serving
