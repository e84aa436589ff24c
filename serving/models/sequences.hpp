#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "troupe/pipeline.hpp"

namespace troupe::serving {

/// Gets a request's result, once, on any thread.
using Done = std::function<void(const Result&)>;
/// Asks a request to end early.
using Cancel = std::function<void()>;

/// A request's place in a sequence.
struct SequenceStep {
  /// As a message shows it.
  std::string id;
  bool starts = false;
  bool ends = false;
  /// Callers cannot reach each other's sequences.
  std::string caller{};
};

/// The open sequences of a model. Each is a stream of its pipeline.
class Sequences : public std::enable_shared_from_this<Sequences> {
 public:
  explicit Sequences(std::chrono::nanoseconds timeout) : timeout_(timeout) {}

  /// The priority of a sequence is that of its first request. Cancelling a request ends the whole
  /// sequence, since its client cannot know whether the state has taken that request in.
  Cancel push(const Pipeline& pipeline, const SequenceStep& step, Inputs inputs,
              const PipelineRequestOptions& options, Done done);

 private:
  struct Sequence {
    PipelineStream stream;
    /// For the requests that have been pushed, in order.
    std::shared_ptr<std::deque<Done>> waiting;
  };

  void start(const Pipeline& pipeline, const std::string& key, int priority);

  const std::chrono::nanoseconds timeout_;
  /// In a synchronous runtime, a push calls the stream's callbacks.
  std::recursive_mutex mutex_;
  std::unordered_map<std::string, Sequence> open_;
};

}  // namespace troupe::serving
