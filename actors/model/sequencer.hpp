#pragma once

#include <deque>
#include <list>
#include <thread>

#include "actors/model/request.hpp"

namespace troupe::actors {

/// What a `Stream` is a handle to. It admits requests on credit, and delivers them in order.
class Sequencer : public ProcessBound, public std::enable_shared_from_this<Sequencer> {
 public:
  Sequencer(std::shared_ptr<LoadedModel> model, const StreamOptions& options);

  /// Null if there is no credit and `may_wait` is false.
  std::shared_ptr<Request> push(Inputs inputs, const RequestOptions& options, bool may_wait);
  void drain();

  /// Delivers every request that is now at the head of the line.
  void finished(const Request& request) noexcept;

  /// Throws inside one of this stream's callbacks, where waiting for the stream would never end.
  void refuse_own_callback(std::string_view action) const;

 private:
  struct Place {
    std::shared_ptr<Request> request;
    bool finished = false;
  };

  void refuse_own_operator() const;
  bool has_credit() const { return line_.size() < credits_; }

  const std::shared_ptr<LoadedModel> model_;
  const std::shared_ptr<Affinity> affinity_;
  const std::size_t credits_;
  std::mutex mutex_;
  Condition changed_;
  std::deque<Place> line_;
  /// Those waiting for credit, oldest first.
  std::list<std::thread::id> waiting_;
  /// The one thread that is running callbacks, if any is.
  std::atomic<std::thread::id> deliverer_{};
};

}  // namespace troupe::actors
