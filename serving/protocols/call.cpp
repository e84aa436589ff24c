#include "serving/protocols/call.hpp"

#include "serving/http/encodings.hpp"
#include "troupe/catalog.hpp"

namespace troupe::serving {
namespace {

/// Reading one up to this size takes less time than passing it to another thread is worth.
constexpr std::size_t largest_quick_body = 4096;

Status status_for(ErrorCode code) {
  switch (code) {
    using enum ErrorCode;
    case invalid_argument:
    case unsupported: return Status::bad_request;
    case overloaded: return Status::too_many_requests;
    case cancelled: return Status::cancelled;
    case deadline_exceeded: return Status::deadline_exceeded;
    case out_of_memory:
    case shut_down:
    case no_worker:
    case worker_lost:
    case state_lost: return Status::unavailable;
    default: return Status::internal_error;
  }
}

Refusal current_refusal() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& error) {
    return {status_for(error.code()), error.what(), "", std::string(to_string(error.code()))};
  } catch (const std::bad_alloc&) {
    return {Status::unavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Status::internal_error, error.what()};
  }
}

json::value text_or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(as_utf8(text));
}

std::string event_with(std::string_view data) { return fmt::format("data: {}\n\n", data); }

}  // namespace

ServedModel& Service::model_named(std::string_view name) {
  if (const auto found = models.find(name); found != models.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, model] : models) names.push_back(known);
  throw Refusal(Status::not_found,
                fmt::format("there is no model {}{}", in_quotes(name),
                            suggest_name(name.substr(0, 200), names)),
                "model", "model_not_found");
}

Call::Call(Service& shared, HttpRequest given, std::string from,
           std::shared_ptr<Responder> responder)
    : responder_(std::move(responder)),
      service(shared),
      request(std::move(given)),
      caller(std::move(from)) {}

Call::~Call() {
  attempt([this] {
    if (!is_answered_) refuse(Status::internal_error, "the request ended without an answer");
  });
}

void Call::attempt(const std::function<void()>& step) noexcept try {
  try {
    step();
  } catch (const std::exception&) {
    HttpResponse response = error_response(request, current_refusal());
    if (is_streaming_) response.body = event_with(response.body);
    answer(std::move(response));
  }
} catch (const std::exception&) {
  // There is no memory even for a message.
  return;
}

void Call::read_body(std::function<void(std::string_view body)> step) {
  const auto work = [self = shared_from_this(), step = std::move(step)] {
    self->attempt([&] {
      decompress(self->request, self->service.http_options.max_body);
      step(std::exchange(self->request.body, {}));
    });
  };
  const bool is_quick =
      request.body.size() <= largest_quick_body && !request.headers.contains("content-encoding");
  is_quick ? work() : service.listener.run_aside(work);
}

const ServedModel::Engine& Call::use(ServedModel& model) {
  model_ = &model;
  engine_ = model.engine();
  return *engine_;
}

void Call::admit(std::size_t count) { responder_->hold(model_->admit(count)); }

void Call::require_method(std::string_view method) const {
  if (request.method == method) return;
  throw Refusal(Status::method_not_allowed,
                fmt::format("{} takes {}, and not {}", in_quotes(request.path), method,
                            in_quotes(request.method)));
}

void Call::refuse_path() const {
  refuse(Status::not_found, "the server has nothing at {}", in_quotes(request.path));
}

std::optional<std::chrono::nanoseconds> Call::deadline(
    std::optional<std::chrono::nanoseconds> own) const {
  const std::optional<std::chrono::nanoseconds>& servers = service.model_options.deadline;
  return own && servers ? std::min(own, servers) : own ? own : servers;
}

void Call::send_event(const json::value& data) {
  is_streaming_ = true;
  responder_->send_event(event_with(json::serialize(data)));
}

void Call::answer(HttpResponse response) {
  const std::scoped_lock lock(answering_);
  if (is_answered_) return;
  // Probes and scrapes are not requests of a model's.
  if (model_ != nullptr || response.status != Status::ok) {
    service.metrics.note_request(model_ != nullptr ? model_->name : "", response.status, age());
  }
  responder_->finish(std::move(response));
  is_answered_ = true;
}

HttpResponse error_response(const HttpRequest& request, const Refusal& refusal) {
  json::value error(as_utf8(refusal.what()));
  if (request.path.starts_with("/v1/")) {
    const char* const type = refusal.status == Status::too_many_requests ? "rate_limit_error"
                             : refusal.status >= Status::internal_error  ? "server_error"
                                                                         : "invalid_request_error";
    error = json::object{{"message", error},
                         {"type", type},
                         {"param", text_or_null(refusal.parameter)},
                         {"code", text_or_null(refusal.code)}};
  }
  HttpResponse response{refusal.status, json::serialize(json::object{{"error", error}})};
  if (refusal.status == Status::too_many_requests) response.headers["Retry-After"] = "1";
  if (refusal.status == Status::unauthorized) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

}  // namespace troupe::serving
