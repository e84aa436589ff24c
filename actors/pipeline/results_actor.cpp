#include "actors/pipeline/results_actor.hpp"

#include "actors/pipeline/stream_state.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void ResultsActor::prepare() noexcept {
  is_slow_ = stage_.expects_slow_call(*tasks_.front().queue);
}

bool ResultsActor::proceed() noexcept {
  Token& token = *tasks_.front().token;
  StreamState& stream = tasks_.front().queue->stream;
  const Visit visit(nullptr);
  const Exchange::Inside inside(exchange_);
  const Blocking slot(is_slow_);
  try {
    token.kind == Token::Kind::end ? stream.deliver_end() : stream.deliver(token);
  } catch (...) {
    warn_of_exception("a stream's callback");
  }
  return true;
}

}  // namespace troupe::actors
