#include "actors/pipeline/reply.hpp"

#include "actors/pipeline/pipeline_core.hpp"
#include "actors/pipeline/stream_state.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

std::shared_ptr<Reply> Reply::to(const std::shared_ptr<PipelineCore>& core, Item item,
                                 const PipelineRequestOptions& options) {
  auto reply = std::make_shared<Reply>();
  try {
    core->require_own_process();
    const auto stream = std::make_shared<StreamState>(
        core, "",
        PipelineStreamOptions{
            .on_result = [reply](const Delivery& delivery) { reply->take(delivery.result); },
            .on_end = [reply](StreamEnd end) { reply->conclude(end); },
            .priority = options.priority});
    reply->core_ = core;
    reply->stream_ = stream;
    core->submit(stream, std::move(item), options.deadline);
  } catch (...) {
    reply->result_.emplace(current_error());
    reply->announce();
  }
  return reply;
}

void Reply::take(const Result& result) {
  if (!result_ || (result_->ok() && !result.ok())) result_ = result;
  ++results_;
}

void Reply::conclude(StreamEnd end) noexcept {
  try {
    const bool has_failed = result_ && !result_->ok();
    // Only a stream that ran out of memory fails without a report.
    if (!has_failed && end == StreamEnd::failed) throw std::bad_alloc();
    if (!result_ && end == StreamEnd::cancelled) {
      fail(ErrorCode::cancelled, "the request was cancelled");
    }
    if (!result_ && end == StreamEnd::shut_down) {
      fail(ErrorCode::shut_down, "the pipeline has shut down");
    }
    require(has_failed || results_ == 1,
            "the pipeline gave {} results for the item, but a request needs one; gather or join "
            "them, or open a stream",
            results_);
  } catch (...) {
    result_.emplace(current_error());
  }
  announce();
}

void Reply::cancel() {
  if (const auto stream = stream_.lock()) stream->cancel();
}

void Reply::refuse_deadlock() const {
  if (const auto core = core_.lock()) core->exchange.refuse_own_wait("wait for a request to it");
}

}  // namespace troupe::actors
