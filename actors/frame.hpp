#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "actors/lean_actor.hpp"

namespace troupe::actors {

class Request;

/// The actors for one request in flight: one for each node of the plan, and a sink that gathers the
/// outputs. The sink fires only after every node has, and then the frame can serve another request.
class Frame {
 public:
  Frame(const Plan& plan, ThreadPool& pool);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// Sends the inputs in. The sink will call `request.finish`.
  void start(Request& request, std::span<Value> inputs, Worker& worker) noexcept;

  /// Whether nodes should skip their kernels.
  bool is_stopped() const;

 private:
  class Sink;

  Request* request_ = nullptr;
  std::vector<caf::strong_actor_ptr> actors_;
  Outbox entry_;
};

/// A model's idle frames. There are never more frames than requests have run at once.
class FramePool {
 public:
  FramePool(std::shared_ptr<const Plan> plan, ThreadPool& pool)
      : plan_(std::move(plan)), pool_(pool) {}

  std::unique_ptr<Frame> take();
  void put_back(std::unique_ptr<Frame> frame) noexcept;
  void clear();

 private:
  std::shared_ptr<const Plan> plan_;
  ThreadPool& pool_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Frame>> idle_;
  std::size_t made_ = 0;
};

}  // namespace troupe::actors
