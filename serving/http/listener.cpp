#include "serving/http/listener.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/string.hpp>
#include <charconv>
#include <future>

#include "serving/http/connection.hpp"
#include "troupe/error.hpp"

namespace troupe::serving {
namespace {

using asio::ip::tcp;

/// So many connections past the limit are told why they are refused. Others are just closed.
constexpr std::size_t most_surplus = 64;

std::string_view without_brackets(std::string_view host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

tcp::endpoint endpoint_for(asio::io_context& events, std::string_view address) {
  const std::size_t colon = address.rfind(':');
  const std::string_view digits = address.substr(colon + 1);
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (colon == 0 || colon == std::string_view::npos || error != std::errc() ||
      end != digits.end()) {
    throw std::runtime_error("expected HOST:PORT");
  }
  const auto found = tcp::resolver(events).resolve(without_brackets(address.substr(0, colon)),
                                                   digits, tcp::resolver::numeric_service);
  // Clients that are given "localhost" try this kind, whichever they try first.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

asio::ssl::context tls_context(const HttpOptions& options) {
  const std::filesystem::path& key =
      options.private_key.empty() ? options.certificate : options.private_key;
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  SSL_CTX_set_options(context.native_handle(), SSL_OP_NO_RENEGOTIATION);
  // OpenSSL would ask at the terminal.
  context.set_password_callback([](auto... /*purpose*/) { return std::string(); });
  try {
    context.use_certificate_chain_file(options.certificate);
    context.use_private_key_file(key, asio::ssl::context::pem);
    if (SSL_CTX_check_private_key(context.native_handle()) != 1) {
      throw std::runtime_error("they do not belong together");
    }
  } catch (const std::runtime_error& error) {
    throw Error(ErrorCode::io,
                fmt::format("cannot use the certificate in {} with the key in {}: {}",
                            options.certificate.string(), key.string(), error.what()));
  }
  return context;
}

}  // namespace

struct Listener::Parts {
  explicit Parts(const HttpOptions& options) : site{options} {}

  void await_clients() {
    acceptor.async_wait(tcp::acceptor::wait_read, [this](boost::system::error_code error) {
      if (error || !acceptor.is_open()) return;
      if (accept_all()) return await_clients();
      pause.expires_after(std::chrono::milliseconds(50));
      pause.async_wait([this](boost::system::error_code /*error*/) { await_clients(); });
    });
  }

  /// Returns false if the process is short of something, such as file descriptors.
  bool accept_all() try {
    while (true) {
      boost::system::error_code error;
      tcp::socket socket = acceptor.accept(error);
      if (error) return error == asio::error::would_block;
      if (site.connection_count >= site.options.max_connections + most_surplus) continue;
      const auto connection = std::make_shared<Connection>(site, std::move(socket));
      connection->attempt([&] { connection->start(); });
    }
  } catch (const std::exception&) {
    return false;
  }

  void stop_accepting() {
    if (std::exchange(site.is_draining, true)) return;
    // The system has already told these clients that they are connected.
    accept_all();
    acceptor.close();
    for (Connection* const connection : site.connections) connection->wind_down();
  }

  Site site;
  asio::io_context events{1};
  tcp::acceptor acceptor{events};
  tcp::endpoint endpoint;
  asio::steady_timer pause{events};
  std::unique_ptr<asio::thread_pool> helpers;
  /// The thread, which ends when there is no connection and no responder.
  std::future<void> running;
};

Listener::Listener(const HttpOptions& options) : parts_(std::make_unique<Parts>(options)) {
  if (!options.certificate.empty()) parts_->site.tls = tls_context(options);
  try {
    const tcp::endpoint endpoint = endpoint_for(parts_->events, options.address);
    parts_->acceptor.open(endpoint.protocol());
    parts_->acceptor.set_option(tcp::acceptor::reuse_address(true));
    parts_->acceptor.non_blocking(true);
    parts_->acceptor.bind(endpoint);
    parts_->endpoint = parts_->acceptor.local_endpoint();
  } catch (const std::runtime_error& error) {
    const auto* const known = dynamic_cast<const boost::system::system_error*>(&error);
    throw Error(ErrorCode::io,
                fmt::format("cannot listen on {}: {}", in_quotes(options.address),
                            known != nullptr ? known->code().message() : error.what()));
  }
}

Listener::~Listener() = default;

void Listener::stop() {
  asio::post(parts_->events, [&parts = *parts_] {
    parts.stop_accepting();
    while (!parts.site.connections.empty()) (*parts.site.connections.begin())->close();
  });
  parts_->running.wait();
  parts_->helpers->join();
}

std::string Listener::address() const {
  const asio::ip::address host = parts_->endpoint.address();
  return host.is_v6() ? fmt::format("[{}]:{}", host.to_string(), port())
                      : fmt::format("{}:{}", host.to_string(), port());
}

std::uint16_t Listener::port() const { return parts_->endpoint.port(); }
bool Listener::is_loopback() const { return parts_->endpoint.address().is_loopback(); }
std::size_t Listener::connections() const { return parts_->site.connection_count; }

void Listener::start(HttpHandler& handler, int helpers) {
  parts_->site.handler = &handler;
  parts_->helpers = std::make_unique<asio::thread_pool>(helpers);
  parts_->acceptor.listen();
  parts_->await_clients();
  parts_->running = std::async(std::launch::async, [&events = parts_->events] {
    pthread_setname_np(pthread_self(), "troupe http");
    events.run();
  });
}

void Listener::run_aside(std::function<void()> work) const {
  asio::post(*parts_->helpers, std::move(work));
}

bool Listener::drain(std::chrono::nanoseconds timeout) {
  asio::post(parts_->events, [&parts = *parts_] { parts.stop_accepting(); });
  return parts_->running.wait_for(timeout) == std::future_status::ready;
}

bool is_loopback_host(std::string_view host) {
  boost::system::error_code error;
  const asio::ip::address address = asio::ip::make_address(without_brackets(host), error);
  return error ? boost::beast::iequals(host, "localhost") : address.is_loopback();
}

}  // namespace troupe::serving
