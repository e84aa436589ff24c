#include "serving/http/access.hpp"

#include <boost/algorithm/string/predicate.hpp>

#include "serving/http/encodings.hpp"
#include "troupe/error.hpp"

namespace troupe::serving {
namespace {

/// Of HOST or HOST:PORT.
std::string_view host_in(std::string_view authority) {
  return authority.ends_with(']') ? authority : authority.substr(0, authority.rfind(':'));
}

std::string_view key_in(const HttpRequest& request) {
  constexpr std::string_view scheme = "Bearer ";
  const std::string_view value = request.header("authorization");
  return boost::istarts_with(value, scheme) ? value.substr(scheme.size()) : std::string_view();
}

}  // namespace

Access::Access(const HttpOptions& options, const Listener& listener)
    : is_loopback_(listener.is_loopback()), port_(listener.port()) {
  for (const std::string& key : options.api_keys) {
    if (key.empty() || std::ranges::any_of(key, [](char c) { return c <= ' ' || c > '~'; })) {
      throw Error(ErrorCode::invalid_argument,
                  "an API key must be ASCII with no spaces, and not empty");
    }
    key_digests_.insert(digest_of(key));
  }
  if (!is_loopback_ && key_digests_.empty() && !options.is_open_to_all) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("other machines can reach {}, so it needs --api-key-file or --api-key; "
                            "--no-api-key lets anyone in",
                            options.address));
  }
}

void Access::require_own_origin(const HttpRequest& request) const {
  // A page can give its own name the address 127.0.0.1, but it still has to send that name.
  const std::string_view host = request.header("host");
  if (is_loopback_ && !host.empty() && !is_loopback_host(host_in(host))) {
    refuse(Status::forbidden, "the Host is {}, but this server answers only to localhost",
           in_quotes(host));
  }
  if (!request.headers.contains("origin")) return;
  const std::string_view origin = request.header("origin");
  const std::size_t scheme_end = origin.find("://");
  const std::string_view page =
      scheme_end != std::string_view::npos ? origin.substr(scheme_end + 3) : "";
  if (!is_loopback_host(host_in(page)) || !page.ends_with(fmt::format(":{}", port_))) {
    refuse(Status::forbidden, "the Origin is {}, but web pages may not use this server",
           in_quotes(origin));
  }
}

void Access::require_key(const HttpRequest& request) const {
  const std::string_view key = key_in(request);
  if (key_digests_.empty() || key_digests_.contains(digest_of(key))) return;
  throw Refusal(Status::unauthorized,
                key.empty() ? "the request needs the header \"Authorization: Bearer KEY\""
                            : "the API key is not one of this server's",
                "", "invalid_api_key");
}

std::string Access::caller_of(const HttpRequest& request) const {
  const std::string_view key = key_in(request);
  if (key.empty()) return is_loopback_ ? "this machine" : "";
  return digest_of(key);
}

}  // namespace troupe::serving
