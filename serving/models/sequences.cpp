#include "serving/models/sequences.hpp"

#include "serving/http/message.hpp"

namespace troupe::serving {

Cancel Sequences::push(const Pipeline& pipeline, const SequenceStep& step, Inputs inputs,
                       const PipelineRequestOptions& options, Done done) {
  const std::string key = fmt::format("{} {}", step.caller, step.id);
  const std::scoped_lock lock(mutex_);
  if (step.starts) start(pipeline, key, options.priority);
  const auto refuse_as_closed = [&] {
    refuse(Status::bad_request,
           "sequence {} is not open: it has had no sequence_start, or it has ended, been idle for "
           "too long or lost a client",
           step.id);
  };
  if (!open_.contains(key)) refuse_as_closed();
  const Sequence sequence = open_.at(key);
  sequence.waiting->push_back(std::move(done));
  try {
    if (!sequence.stream.try_push(std::move(inputs), {options.deadline})) {
      refuse(Status::too_many_requests, "sequence {} has too many requests waiting", step.id);
    }
  } catch (...) {
    sequence.waiting->pop_back();
    if (!sequence.stream.is_open()) refuse_as_closed();
    throw;
  }
  if (step.ends) sequence.stream.close();
  return [stream = sequence.stream] { stream.cancel(); };
}

void Sequences::start(const Pipeline& pipeline, const std::string& key, int priority) {
  if (const auto earlier = pipeline.find(key)) earlier->close();
  const auto waiting = std::make_shared<std::deque<Done>>();
  const auto answer = [self = shared_from_this(), waiting](const Delivery& delivery) {
    std::unique_lock lock(self->mutex_);
    const Done done = std::move(waiting->front());
    waiting->pop_front();
    lock.unlock();
    done(delivery.result);
  };
  const auto forget = [self = shared_from_this(), waiting, key](StreamEnd /*end*/) {
    std::unique_lock lock(self->mutex_);
    const auto found = self->open_.find(key);
    if (found != self->open_.end() && found->second.waiting == waiting) self->open_.erase(found);
    const std::deque<Done> unanswered = std::move(*waiting);
    lock.unlock();
    for (const Done& done : unanswered)
      done(Result(Error(ErrorCode::out_of_memory, "the sequence ran out of memory")));
  };
  open_.insert_or_assign(
      key, Sequence{pipeline.open(key, {answer, forget, priority, timeout_}), waiting});
}

}  // namespace troupe::serving
