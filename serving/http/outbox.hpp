#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/execution/outstanding_work.hpp>
#include <boost/asio/post.hpp>
#include <mutex>
#include <utility>

#include "serving/http/connection.hpp"

namespace troupe::serving {

/// Takes one response from any thread, and keeps it until its connection collects it.
class Outbox final : public Responder, public std::enable_shared_from_this<Outbox> {
 public:
  struct Mail {
    std::string events;
    std::optional<HttpResponse> response;
  };

  Outbox(const asio::any_io_executor& executor, std::weak_ptr<Connection> connection)
      : executor_(asio::prefer(executor, asio::execution::outstanding_work_t::tracked)),
        connection_(std::move(connection)) {}

  void send_event(std::string_view text) override {
    const std::scoped_lock lock(mutex_);
    if (is_finished_ || is_abandoned_) return;
    mail_.events += text;
    announce();
  }

  void finish(HttpResponse response) override {
    std::function<void()> unneeded;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_finished_, true) || is_abandoned_) return;
    std::swap(cancel_, unneeded);
    mail_.response = std::move(response);
    announce();
  }

  void on_disconnect(std::function<void()> cancel) override {
    std::unique_lock lock(mutex_);
    if (is_finished_) return;
    if (!is_abandoned_) return cancel_.swap(cancel);
    lock.unlock();
    cancel();
  }

  void hold(std::shared_ptr<const void> resource) override {
    const std::scoped_lock lock(mutex_);
    held_.push_back(std::move(resource));
  }

  // These are for the connection.

  Mail take() {
    const std::scoped_lock lock(mutex_);
    is_announced_ = false;
    return std::exchange(mail_, {});
  }

  /// The response has been sent.
  void release() {
    std::vector<std::shared_ptr<const void>> resources;
    const std::scoped_lock lock(mutex_);
    held_.swap(resources);
  }

  /// The client has gone.
  void abandon() {
    std::unique_lock lock(mutex_);
    is_abandoned_ = true;
    const std::function<void()> cancel = std::exchange(cancel_, nullptr);
    lock.unlock();
    if (cancel) cancel();
  }

 private:
  void announce() {
    if (is_announced_) return;
    asio::post(executor_, [self = shared_from_this()] {
      if (const auto connection = self->connection_.lock()) {
        connection->attempt([&] { connection->collect(*self); });
      }
    });
    is_announced_ = true;
  }

  /// It keeps the listener's thread running, so it has to be destroyed last.
  const asio::any_io_executor executor_;
  const std::weak_ptr<Connection> connection_;

  std::mutex mutex_;
  Mail mail_;
  std::function<void()> cancel_;
  std::vector<std::shared_ptr<const void>> held_;
  bool is_announced_ = false;
  bool is_finished_ = false;
  bool is_abandoned_ = false;
};

}  // namespace troupe::serving
