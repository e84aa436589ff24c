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
  warn_if_throws("a stream's callback", [&] {
    token.kind == Token::Kind::end ? stream.deliver_end() : stream.deliver(token);
  });
  return true;
}

}  // namespace troupe::actors
