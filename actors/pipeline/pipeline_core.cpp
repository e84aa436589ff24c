#include "actors/pipeline/pipeline_core.hpp"

#include <algorithm>

#include "actors/pipeline/stream_state.hpp"
#include "actors/pipeline/typing.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

std::shared_ptr<const ModelBinding> load_model(const std::shared_ptr<RuntimeCore>& runtime,
                                               const Stage& stage) try {
  const auto* const infer = std::get_if<stages::Infer>(&stage.work);
  if (infer == nullptr) return nullptr;
  return std::make_shared<ModelBinding>(stage.name, RuntimeAccess::load(infer->model, runtime),
                                        *infer);
} catch (const Error& error) {
  throw in_stage(stage.name, error);
}

}  // namespace

std::shared_ptr<PipelineCore> PipelineCore::start(std::shared_ptr<RuntimeCore> runtime,
                                                  std::vector<Stage> declared,
                                                  const PipelineOptions& options) {
  auto core = std::make_shared<PipelineCore>(std::move(runtime), std::move(declared), options);
  core->exchange.start_clock(core);
  core->exchange.runtime->attach(core);
  return core;
}

PipelineCore::PipelineCore(std::shared_ptr<RuntimeCore> runtime, std::vector<Stage> declared,
                           PipelineOptions given)
    : exchange(std::move(runtime)),
      options(std::move(given)),
      was_cancelled(std::make_shared<Error>(ErrorCode::cancelled, "the item was cancelled")),
      follows_failure(
          std::make_shared<Error>(ErrorCode::cancelled, "an earlier item of the stream failed")),
      pipeline_gone_(
          std::make_shared<Error>(ErrorCode::shut_down, "the pipeline has been destroyed")),
      runtime_gone_(std::make_shared<Error>(ErrorCode::shut_down, "the runtime has shut down")) {
  Bindings bindings;
  for (WiredStage& wired : wire(std::move(declared), options)) {
    bindings.push_back(load_model(exchange.runtime, wired.declared));
    stages.emplace_back(*this, std::move(wired), stages.size(), bindings.back());
  }
  check_types(*this, bindings);
}

void PipelineCore::require_running() const {
  if (stop_reason_) throw Error(*stop_reason_);
}

void PipelineCore::require_room(std::size_t count, std::size_t limit, std::string_view what) const {
  require_running();
  require(phase_ == Phase::running, "the pipeline has been closed");
  if (count >= limit) {
    fail(ErrorCode::overloaded, "the pipeline is at its max_{} of {}", what, limit);
  }
}

void PipelineCore::open(const std::shared_ptr<StreamState>& stream) {
  std::list added{stream};
  const Exchange::Lock lock(exchange);
  require_room(stream_count_, options.max_streams, "streams");
  if (!open_streams_.emplace(stream->key, stream.get()).second) {
    fail(ErrorCode::invalid_argument, "stream {} is open already", in_quotes(stream->key));
  }
  stream->place = added.begin();
  streams_.splice(streams_.end(), added);
  ++stream_count_;
  stream->begin();
}

void PipelineCore::submit(const std::shared_ptr<StreamState>& stream, Item item,
                          std::optional<std::chrono::nanoseconds> deadline) {
  const Exchange::Lock lock(exchange);
  require_room(request_count_, options.max_requests, "requests");
  stream->place = streams_.insert(streams_.end(), stream);
  stream->is_request = true;
  ++request_count_;
  stream->begin_with(std::move(item), after(exchange.now(), deadline));
}

std::shared_ptr<StreamState> PipelineCore::find(const std::string& key) {
  const Exchange::Lock lock(exchange);
  const auto found = open_streams_.find(key);
  return found != open_streams_.end() ? *found->second->place : nullptr;
}

void PipelineCore::note_ending(const StreamState& stream) noexcept {
  --(stream.is_request ? request_count_ : stream_count_);
}

void PipelineCore::note_closed(const StreamState& stream) noexcept {
  if (!stream.is_request) open_streams_.erase(stream.key);
}

void PipelineCore::note_ended(const StreamState& stream) noexcept {
  exchange.ended_streams().splice(exchange.ended_streams().end(), streams_, stream.place);
  if (streams_.empty()) changed_.notify();
}

void PipelineCore::close() {
  exchange.refuse_own_wait("close the pipeline");
  Exchange::Lock lock(exchange);
  if (phase_ == Phase::running) phase_ = Phase::closed;
  for (const auto& stream : streams_) stream->seal();
  lock.wait(changed_, [&] { return streams_.empty(); });
}

void PipelineCore::stop_streams(const Failure& reason) noexcept {
  {
    const Exchange::Lock lock(exchange);
    if (stop_reason_) return;
    stop_reason_ = reason;
    self_ = weak_from_this().lock();
    phase_ = Phase::stopped;
    for (const auto& stream : streams_) stream->stop(reason);
  }
  wind_down_if_stopped();
}

void PipelineCore::evict() noexcept { stop_streams(runtime_gone_); }

void PipelineCore::shut_down() noexcept {
  stop_streams(pipeline_gone_);
  if (exchange.is_inside()) return;
  if (phase_ != Phase::gone && exchange.threads().is_stepped()) exchange.runtime->settle();
  Exchange::Lock lock(exchange);
  lock.wait(changed_, [&] { return phase_ == Phase::gone; }, never, Condition::Caller::runtime);
}

void PipelineCore::wind_down_if_stopped() noexcept {
  if (phase_ != Phase::stopped) return;
  {
    const Exchange::Lock lock(exchange);
    if (phase_ != Phase::stopped || !streams_.empty() ||
        !std::ranges::all_of(stages, &StageState::is_idle)) {
      return;
    }
    phase_ = Phase::winding_down;
  }
  {
    // A function may own the pipeline's handle.
    const Exchange::Inside inside(exchange);
    for (StageState& stage : stages) stage.dismiss();
  }
  const std::shared_ptr<PipelineCore> self = std::move(self_);
  Gate::Pass pass;
  const Exchange::Lock lock(exchange);
  pass = exchange.leave_runtime();
  phase_ = Phase::gone;
  changed_.notify();
}

std::vector<StageCounters> PipelineCore::counters() {
  std::vector<StageCounters> all;
  const Exchange::Lock lock(exchange);
  for (const StageState& stage : stages) {
    if (stage.wired().role != WiredStage::Role::input) all.push_back(stage.counters());
  }
  return all;
}

std::vector<PathCounters> PipelineCore::path_counters() {
  std::vector<std::string> names;
  for (const StageState& stage : stages) names.push_back(stage.wired().declared.name);
  const Exchange::Lock lock(exchange);
  return paths.report(names);
}

void PipelineCore::reset_counters() {
  const Exchange::Lock lock(exchange);
  paths.reset();
  for (StageState& stage : stages) stage.tally = Tally(stage.batch_size());
}

}  // namespace troupe::actors
