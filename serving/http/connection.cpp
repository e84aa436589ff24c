#include "serving/http/connection.hpp"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/beast/http/status.hpp>

#include "serving/http/outbox.hpp"

namespace troupe::serving {
namespace {

namespace http = boost::beast::http;
using namespace std::chrono_literals;

constexpr std::size_t most_header_bytes = 16 << 10;
/// The most that is read, or copied for the sake of one write, at a time.
constexpr std::size_t large_piece = 64 << 10;
/// Each byte of a body buys its client this much time, so a trickle cannot hold a connection.
constexpr auto time_for_byte = 1ms;
constexpr auto longest_linger = 5s;
/// When the site drains, a request may already be on its way over an idle connection.
constexpr auto last_chance = 1s;

}  // namespace

template <class Step>
auto Connection::then(Step step) {
  return [self = shared_from_this(), step](boost::system::error_code error, auto... size) {
    if (error) return self->close();
    self->attempt([&] { step(size...); });
  };
}

Connection::Connection(Site& site, asio::ip::tcp::socket socket)
    : site_(site),
      socket_(std::move(socket)),
      timer_(socket_.get_executor(), Clock::time_point::max()) {}

void Connection::attempt(const std::function<void()>& step) noexcept {
  try {
    if (phase_ != Phase::closed) step();
  } catch (const std::exception&) {
    close();
  }
}

void Connection::start() {
  site_.connections.insert(this);
  is_surplus_ = ++site_.connection_count > site_.options.max_connections;
  socket_.set_option(asio::ip::tcp::no_delay(true));
  is_surplus_ ? expire_at(Clock::now() + last_chance) : expire_when_idle();
  if (!site_.tls) return read();
  const auto done = then([this] { read(); });
  tls_.emplace(socket_, *site_.tls).async_handshake(asio::ssl::stream_base::server, done);
}

void Connection::wind_down() {
  if (phase_ == Phase::idle) expire_at(std::min(deadline_, Clock::now() + last_chance));
}

void Connection::close() {
  if (std::exchange(phase_, Phase::closed) == Phase::closed) return;
  site_.connection_count -= site_.connections.erase(this);
  boost::system::error_code error;
  error = socket_.close(error);
  timer_.cancel();
  charge_.reset();
  if (const std::shared_ptr<Outbox> outbox = std::move(outbox_)) outbox->abandon();
}

// Reading.

void Connection::read() {
  if (is_reading_ || (phase_ == Phase::answering && unparsed_.size() >= most_header_bytes)) return;
  const std::size_t size = phase_ == Phase::idle || phase_ == Phase::answering ? 4096 : large_piece;
  if (landing_.size() != size) landing_ = std::vector<char>(size);
  const auto done = then([this](std::size_t count) { received(count); });
  tls_ ? tls_->async_read_some(asio::buffer(landing_), done)
       : socket_.async_read_some(asio::buffer(landing_), done);
  is_reading_ = true;
}

void Connection::received(std::size_t size) {
  is_reading_ = false;
  if (phase_ != Phase::lingering) unparsed_.append(landing_.data(), size);
  if (phase_ == Phase::reading && parser_->is_header_done()) {
    deadline_ = std::min(deadline_ + static_cast<std::int64_t>(size) * time_for_byte,
                         Clock::now() + site_.options.idle_timeout);
  }
  parse();
  read();
}

void Connection::begin_request() {
  phase_ = Phase::reading;
  parser_ = std::make_unique<Parser>();
  parser_->header_limit(most_header_bytes);
  parser_->body_limit(site_.options.max_body);
  request_ = {};
  charge_ = std::make_shared<BodyCharge>(site_.buffered, site_.options.max_body);
  is_streaming_ = is_answered_ = false;
  wants_body_ = true;
  if (!is_surplus_) expire_when_idle();
}

void Connection::parse() {
  if (phase_ == Phase::idle && !unparsed_.empty()) begin_request();
  if (phase_ != Phase::reading) return;
  try {
    while (!parser_->is_done() && feed_parser()) {
    }
  } catch (const Refusal& refusal) {
    return turn_away(refusal);
  }
  if (parser_->is_done()) dispatch();
}

bool Connection::feed_parser() {
  if (unparsed_.empty()) return false;
  const bool had_head = parser_->is_header_done();
  boost::system::error_code error;
  unparsed_.erase(0, parser_->put(asio::buffer(unparsed_), error));
  if (error == http::error::body_limit) {
    refuse(Status::too_large, "the body is larger than the limit of {} bytes",
           site_.options.max_body);
  }
  const bool needs_more = error == http::error::need_more;
  if (error == http::error::header_limit || (needs_more && unparsed_.size() > most_header_bytes)) {
    refuse(Status::headers_too_large, "the headers are larger than the limit of {} bytes",
           most_header_bytes);
  }
  if (error && !needs_more)
    refuse(Status::bad_request, "the request is not HTTP: {}", error.message());
  if (!had_head && parser_->is_header_done()) admit_head();
  charge_->raise_to(parser_->get().body().size());
  return !needs_more;
}

void Connection::note_head() {
  const http::request_header<>& head = parser_->get();
  const std::string_view target = head.target();
  request_.path = target.substr(0, target.find('?'));
  wants_body_ = head.method() != http::verb::head;
  request_.method = wants_body_ ? head.method_string() : "GET";
}

void Connection::admit_head() {
  const auto& message = parser_->get();
  note_head();
  for (const auto& field : message) {
    std::string& value = request_.headers[boost::to_lower_copy(std::string(field.name_string()))];
    (value += value.empty() ? "" : ", ") += field.value();
  }
  can_chunk_ = message.version() >= 11;
  keeps_alive_ = message.keep_alive();
  if (is_surplus_) {
    refuse(Status::too_many_requests, "the server is at its limit of {} connections",
           site_.options.max_connections);
  }
  site_.handler->screen(request_);
  charge_->require_room(parser_->content_length().value_or(0));
  if (!parser_->is_done() && boost::beast::iequals(request_.header("expect"), "100-continue")) {
    unsent_.emplace_back("HTTP/1.1 100 Continue\r\n\r\n");
    write();
  }
}

void Connection::dispatch() {
  phase_ = Phase::answering;
  deadline_ = Clock::time_point::max();
  request_.body = std::move(parser_->get().body());
  parser_.reset();
  if (unparsed_.capacity() > most_header_bytes) unparsed_.shrink_to_fit();
  outbox_ = std::make_shared<Outbox>(socket_.get_executor(), weak_from_this());
  request_.charge = charge_;
  outbox_->hold(std::move(charge_));
  site_.handler->handle(std::move(request_), outbox_);
}

void Connection::turn_away(const Refusal& refusal) {
  note_head();
  phase_ = Phase::answering;
  keeps_alive_ = false;
  parser_.reset();
  charge_.reset();
  queue_response(site_.handler->response_to(request_, refusal));
  unparsed_.clear();
  write();
}

// Writing.

void Connection::collect(Outbox& outbox) {
  Outbox::Mail mail = outbox.take();
  if (!mail.events.empty() && !std::exchange(is_streaming_, true)) {
    keeps_alive_ = keeps_alive_ && can_chunk_;
    queue_head({.content_type = "text/event-stream", .headers = {{"Cache-Control", "no-cache"}}},
               std::nullopt);
  }
  if (is_streaming_) {
    queue_chunk(mail.response ? mail.events + mail.response->body : mail.events);
    is_answered_ = mail.response.has_value();
    if (is_answered_ && can_chunk_) unsent_.emplace_back("0\r\n\r\n");
  } else if (mail.response) {
    queue_response(*std::move(mail.response));
  }
  write();
}

void Connection::queue_head(const HttpResponse& response, std::optional<std::size_t> length) {
  keeps_alive_ = keeps_alive_ && !site_.is_draining;
  const auto status = static_cast<unsigned>(response.status);
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\nConnection: {}\r\n",
      status, std::string_view(http::obsolete_reason(http::int_to_status(status))),
      response.content_type, keeps_alive_ ? "keep-alive" : "close");
  if (length) head += fmt::format("Content-Length: {}\r\n", *length);
  if (!length && can_chunk_) head += "Transfer-Encoding: chunked\r\n";
  for (const auto& [name, value] : response.headers) head += fmt::format("{}: {}\r\n", name, value);
  unsent_.push_back(std::move(head += "\r\n"));
}

void Connection::queue_response(HttpResponse response) {
  queue_head(response, response.body.size());
  is_answered_ = true;
  if (!wants_body_) return;
  if (response.body.size() > large_piece) return unsent_.push_back(std::move(response.body));
  unsent_.back() += response.body;
}

void Connection::queue_chunk(std::string_view text) {
  if (text.empty()) return;
  unsent_.push_back(can_chunk_ ? fmt::format("{:x}\r\n{}\r\n", text.size(), text)
                               : std::string(text));
}

void Connection::write() {
  if (is_writing_) return;
  if (unsent_.empty()) {
    if (phase_ == Phase::answering) deadline_ = Clock::time_point::max();
    if (is_answered_) end_response();
    return;
  }
  expire_when_idle();
  const asio::const_buffer rest = asio::buffer(unsent_.front()) + sent_;
  const auto done = then([this](std::size_t count) {
    is_writing_ = false;
    sent_ += count;
    if (sent_ == unsent_.front().size()) {
      unsent_.pop_front();
      sent_ = 0;
    }
    write();
  });
  tls_ ? tls_->async_write_some(rest, done) : socket_.async_write_some(rest, done);
  is_writing_ = true;
}

void Connection::end_response() {
  is_answered_ = false;
  if (const std::shared_ptr<Outbox> outbox = std::move(outbox_)) outbox->release();
  phase_ = keeps_alive_ ? Phase::idle : Phase::lingering;
  if (keeps_alive_) {
    expire_when_idle();
    if (site_.is_draining) wind_down();
    parse();
  } else {
    expire_at(Clock::now() + (site_.is_draining || is_surplus_ ? last_chance : longest_linger));
    socket_.shutdown(asio::socket_base::shutdown_send);
  }
  read();
}

// Time.

void Connection::expire_at(Clock::time_point time) {
  deadline_ = time;
  // Most changes put the deadline off, and then the timer may as well ring early.
  if (time >= timer_.expiry()) return;
  timer_.expires_at(time);
  timer_.async_wait([self = shared_from_this()](boost::system::error_code error) {
    if (!error) self->attempt([&] { self->check_deadline(); });
  });
}

void Connection::check_deadline() {
  timer_.expires_at(Clock::time_point::max());
  if (deadline_ > Clock::now()) return expire_at(deadline_);
  if (phase_ != Phase::reading) return close();
  turn_away({Status::request_timeout, "the request did not arrive in time"});
}

}  // namespace troupe::serving
