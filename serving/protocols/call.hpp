#pragma once

#include "serving/http/json.hpp"
#include "serving/http/listener.hpp"
#include "serving/protocols/metrics.hpp"

namespace troupe::serving {

/// What the calls of one server share.
struct Service {
  /// Throws a `Refusal` if there is none.
  ServedModel& model_named(std::string_view name);

  const HttpOptions& http_options;
  const ModelOptions& model_options;
  const Listener& listener;
  std::map<std::string, ServedModel, std::less<>> models{};
  Metrics metrics{};
};

/// One request, until it has been answered.
class Call : public std::enable_shared_from_this<Call> {
  /// The service lasts as long as this does.
  const std::shared_ptr<Responder> responder_;

 public:
  Call(Service& shared, HttpRequest given, std::string from, std::shared_ptr<Responder> responder);
  ~Call();

  /// Runs `step`, and answers with the error if it throws.
  void attempt(const std::function<void()>& step) noexcept;
  /// The same for a step that reads the body, which is freed afterwards. Unless that is small, the
  /// step runs on another thread.
  void read_body(std::function<void(std::string_view body)> step);

  /// Counts the call in this model's metrics, and returns the model as it is now.
  const ServedModel::Engine& use(ServedModel& model);
  ServedModel& model() const { return *model_; }
  /// Takes so many of the model's places until the answer has been sent.
  void admit(std::size_t count);
  void require_method(std::string_view method) const;
  [[noreturn]] void refuse_path() const;
  /// The earlier of this and the server's.
  std::optional<std::chrono::nanoseconds> deadline(
      std::optional<std::chrono::nanoseconds> own = {}) const;
  Metrics::Duration age() const { return std::chrono::steady_clock::now() - arrival_; }

  void on_disconnect(Cancel cancel) const { responder_->on_disconnect(std::move(cancel)); }
  void send_event(const json::value& data);
  /// Only the first answer counts. After events, its body is the last of them.
  void answer(HttpResponse response);
  bool is_answered() const { return is_answered_; }
  void answer_json(const json::value& body) { answer({.body = json::serialize(body)}); }

  Service& service;
  HttpRequest request;
  /// As `Access::caller_of` has it.
  const std::string caller;

 private:
  const std::chrono::steady_clock::time_point arrival_ = std::chrono::steady_clock::now();
  ServedModel* model_ = nullptr;
  std::shared_ptr<const ServedModel::Engine> engine_;
  std::atomic<bool> is_streaming_ = false;
  std::mutex answering_;
  std::atomic<bool> is_answered_ = false;
};

/// In the form of the protocol that the request belongs to.
HttpResponse error_response(const HttpRequest& request, const Refusal& refusal);

}  // namespace troupe::serving
