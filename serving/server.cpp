#include "serving/server.hpp"

#include <algorithm>

#include "serving/http/access.hpp"
#include "serving/http/encodings.hpp"
#include "serving/protocols/inference_api.hpp"
#include "serving/protocols/openai_api.hpp"

namespace troupe::serving {
namespace {

/// Each may hold a large body's JSON, which takes many times the body's size.
constexpr int most_helpers = 4;

/// Orchestrators ask for these without a key.
bool is_probe(std::string_view path) {
  return path == "/v2/health/live" || path == "/v2/health/ready" || path == "/health";
}

void check_name(const std::string& name) {
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  if (!name.empty() && as_utf8(name) == name && std::ranges::none_of(name, is_control)) return;
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format("a model cannot be named {}; a name is one line of UTF-8", in_quotes(name)));
}

void require_feedback_used(const Service& service) {
  for (const Feedback& feedback : service.model_options.feedback) {
    const auto has_it = [&](const auto& entry) {
      const std::shared_ptr<const ServedModel::Engine> engine = entry.second.engine();
      const auto* const model = std::get_if<TensorModel>(engine.get());
      return model != nullptr && std::ranges::any_of(model->feedback(), [&](const Feedback& own) {
               return own.output == feedback.output && own.input == feedback.input;
             });
    };
    if (std::ranges::any_of(service.models, has_it)) continue;
    throw Error(ErrorCode::invalid_argument,
                fmt::format("no model has both an output {} and an input {} to feed it back to",
                            in_quotes(feedback.output), in_quotes(feedback.input)));
  }
}

}  // namespace

class Server::Parts final : private HttpHandler {
 public:
  Parts(const Runtime& runtime, ServerOptions given)
      : options(std::move(given)),
        listener(options.http),
        service{options.http, options.model, listener},
        runtime_(runtime),
        access_(options.http, listener) {
    for (const auto& [name, path] : options.models) {
      check_name(name);
      service.models.try_emplace(name, runtime, name, path, options.model);
    }
    require_feedback_used(service);
    listener.start(*this, std::min(runtime.threads(), most_helpers));
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  /// The calls must end before what they use does.
  ~Parts() { listener.stop(); }

  const ServerOptions options;
  Listener listener;
  Service service;
  std::atomic<bool> is_draining = false;

 private:
  void screen(const HttpRequest& head) override {
    access_.require_own_origin(head);
    if (!is_probe(head.path)) access_.require_key(head);
  }

  void handle(HttpRequest request, std::shared_ptr<Responder> responder) override {
    std::string caller = access_.caller_of(request);
    const auto call = std::make_shared<Call>(service, std::move(request), std::move(caller),
                                             std::move(responder));
    call->attempt([&] { route(call); });
  }

  HttpResponse response_to(const HttpRequest& head, const Refusal& refusal) override {
    service.metrics.note_request("", refusal.status, {});
    return error_response(head, refusal);
  }

  void route(const std::shared_ptr<Call>& call) {
    const std::string path = percent_decoded(call->request.path);
    const std::string_view rest =
        std::string_view(path).substr(std::min<std::size_t>(3, path.size()));
    if (is_probe(path)) {
      call->require_method("GET");
      if (is_draining && !path.ends_with("live"))
        refuse(Status::unavailable, "the server is shutting down");
      return call->answer_json({{path.ends_with("live") ? "live" : "ready", true}});
    }
    if (path.starts_with("/v1/")) return serve_openai_api(call, rest);
    if (path.starts_with("/v2")) return serve_inference_api(call, rest);
    if (path != "/metrics") call->refuse_path();
    call->require_method("GET");
    for (const auto& [name, model] : service.models) service.metrics.note_load(model);
    service.metrics.note_process(runtime_.counters(), listener.connections());
    call->answer({Status::ok, service.metrics.text(), "text/plain; version=0.0.4; charset=utf-8"});
  }

  const Runtime& runtime_;
  const Access access_;
};

Server::Server(const Runtime& runtime, ServerOptions options)
    : parts_(std::make_unique<Parts>(runtime, std::move(options))) {}

Server::~Server() = default;

std::string Server::address() const { return parts_->listener.address(); }

std::size_t Server::requests_in_flight() const {
  std::size_t count = 0;
  for (const auto& [name, model] : parts_->service.models) count += model.in_flight();
  return count;
}

std::vector<std::string> Server::reload() {
  std::vector<std::string> lines;
  for (auto& [name, model] : parts_->service.models) {
    try {
      if (!model.reload()) continue;
      parts_->service.metrics.note_reload(name, true);
      lines.push_back(fmt::format("note: swapped model {}", in_quotes(name)));
    } catch (const std::exception& error) {
      parts_->service.metrics.note_reload(name, false);
      lines.push_back(fmt::format("warning: the old model goes on serving: {}", error.what()));
    }
  }
  if (lines.empty()) lines.emplace_back("note: no model has changed");
  return lines;
}

bool Server::drain(std::chrono::nanoseconds timeout) {
  parts_->is_draining = true;
  return parts_->listener.drain(timeout);
}

}  // namespace troupe::serving
