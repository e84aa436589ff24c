#include "actors/cluster/transport/address.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <system_error>
#include <utility>

#include "actors/cluster/transport/same_user.hpp"
#include "support/fail.hpp"
#include "support/function_ref.hpp"

namespace troupe::actors {
namespace {

bool is_loopback(const addrinfo& candidate) {
  if (candidate.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(
        &reinterpret_cast<const sockaddr_in6*>(candidate.ai_addr)->sin6_addr);
  }
  const in_addr_t host = reinterpret_cast<const sockaddr_in*>(candidate.ai_addr)->sin_addr.s_addr;
  return ntohl(host) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/// A socket for the first of the host's addresses with which `prepare` succeeds.
std::shared_ptr<Descriptor> open_socket(const Address& address, const NetworkOptions& options,
                                        FunctionRef<bool(int, const addrinfo&)> prepare) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int status = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &first)) {
    fail(ErrorCode::no_worker, "its host is not known: {}", gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> candidates(first, &freeaddrinfo);

  int error = 0;
  for (const addrinfo* candidate = first; candidate != nullptr; candidate = candidate->ai_next) {
    require(is_loopback(*candidate) || options.insecure || !options.tls.empty(),
            "it is not a loopback address, so it needs TLS (--tls DIR), or --insecure on a network "
            "that can be trusted");
    auto opened =
        std::make_shared<Descriptor>(socket(candidate->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (opened->get() >= 0 && prepare(opened->get(), *candidate)) return opened;
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  fail(ErrorCode::no_worker, "{}", std::generic_category().message(error));
}

}  // namespace

Address Address::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const std::string_view digits = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  std::string_view host = text.substr(0, colon);
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  if (has_brackets) host = host.substr(1, host.size() - 2);
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  const auto is_odd = [&](char letter) {
    return letter <= ' ' || (letter == ':' && !has_brackets);
  };
  require(error == std::errc() && end == digits.end() && std::ranges::none_of(host, is_odd),
          "{} is not an address; expected HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400",
          in_quotes(text));
  return {host.empty() ? "127.0.0.1" : std::string(host), port};
}

std::string Address::text() const {
  return host.find(':') != std::string::npos ? fmt::format("[{}]:{}", host, port)
                                             : fmt::format("{}:{}", host, port);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

int Descriptor::release() { return std::exchange(number_, -1); }

std::shared_ptr<Descriptor> connect_to(const Address& address, const NetworkOptions& options) {
  const std::int64_t limit = options.patience / std::chrono::microseconds(1);
  const timeval timeout{limit / std::micro::den, limit % std::micro::den};
  auto connection = open_socket(address, options, [&](int socket, const addrinfo& candidate) {
    return setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
           connect(socket, candidate.ai_addr, candidate.ai_addrlen) == 0;
  });
  if (needs_same_user(options)) require_own_listener(*connection);
  return connection;
}

std::shared_ptr<Descriptor> listen_on(const Address& address, const NetworkOptions& options) {
  return open_socket(address, options, [](int socket, const addrinfo& candidate) {
    const int on = 1;
    return setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
           bind(socket, candidate.ai_addr, candidate.ai_addrlen) == 0 &&
           listen(socket, SOMAXCONN) == 0;
  });
}

}  // namespace troupe::actors
