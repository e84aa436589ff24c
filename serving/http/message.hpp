#pragma once

// What passes between the HTTP listener and the code that answers requests.

#include <fmt/format.h>

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe::serving {

class BodyCharge;

enum class Status : std::uint16_t {
  ok = 200,
  bad_request = 400,
  unauthorized = 401,
  forbidden = 403,
  not_found = 404,
  method_not_allowed = 405,
  request_timeout = 408,
  too_large = 413,
  unsupported_media_type = 415,
  too_many_requests = 429,
  headers_too_large = 431,
  /// As nginx counts a request whose client has gone.
  cancelled = 499,
  internal_error = 500,
  unavailable = 503,
  deadline_exceeded = 504,
};

/// Why a request is not served.
class Refusal : public std::runtime_error {
 public:
  Refusal(Status why, const std::string& message, std::string member = {}, std::string word = {})
      : std::runtime_error(message),
        status(why),
        parameter(std::move(member)),
        code(std::move(word)) {}

  Status status;
  /// For OpenAI's errors: the member of the request that is at fault, and a word for programs.
  std::string parameter;
  std::string code;
};

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(status, fmt::format(format, std::forward<Args>(args)...));
}

/// The start of a client's text in quotes, with escapes, for a message.
inline std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  return fmt::format("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

using Headers = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  /// Empty if there is none. `name` is in lower case.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : std::string_view();
  }

  /// A HEAD request shows as a GET.
  std::string method;
  /// Without the query, and still percent-encoded.
  std::string path;
  Headers headers{};
  std::string body{};
  /// For a body that grows as it is decompressed.
  std::weak_ptr<BodyCharge> charge{};
};

struct HttpResponse {
  Status status = Status::ok;
  std::string body{};
  std::string_view content_type = "application/json";
  /// They hold no text of a client's.
  Headers headers{};
};

/// The way back to the client of one request. Any thread may use it, and no call waits.
class Responder {
 public:
  virtual ~Responder() = default;

  /// Sends part of an event stream. The first starts a response with status 200.
  virtual void send_event(std::string_view text) = 0;
  /// Sends the whole response, or if events have been sent, ends them with its body.
  virtual void finish(HttpResponse response) = 0;

  /// Has `cancel` called if the client goes, or has gone, before the response is finished.
  virtual void on_disconnect(std::function<void()> cancel) = 0;
  /// Keeps this until the response has been sent, or else for as long as the responder lasts.
  virtual void hold(std::shared_ptr<const void> resource) = 0;
};

/// Its functions are called on the listener's thread, and must not take long.
class HttpHandler {
 public:
  /// Throws a `Refusal` if the request's body is not even to be read.
  virtual void screen(const HttpRequest& head) = 0;
  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
  /// For a request that is never handled.
  virtual HttpResponse response_to(const HttpRequest& head, const Refusal& refusal) = 0;

 protected:
  ~HttpHandler() = default;
};

}  // namespace troupe::serving
