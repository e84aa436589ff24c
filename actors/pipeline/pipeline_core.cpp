#include "actors/pipeline/pipeline_core.hpp"

#include <algorithm>

#include "actors/pipeline/stream_state.hpp"
#include "actors/pipeline/typing.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

Failure failure_of(ErrorCode code, const std::string& message) {
  return std::make_shared<Error>(code, message);
}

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
                                                  std::vector<Stage> stages,
                                                  const PipelineOptions& options) {
  auto core = std::make_shared<PipelineCore>(std::move(runtime), std::move(stages), options);
  core->exchange.start_clock(core);
  core->exchange.runtime->add_resident(core);
  return core;
}

PipelineCore::PipelineCore(std::shared_ptr<RuntimeCore> runtime, std::vector<Stage> stages,
                           PipelineOptions given)
    : exchange(std::move(runtime)),
      options(std::move(given)),
      was_cancelled(failure_of(ErrorCode::cancelled, "the item was cancelled")),
      follows_failure(failure_of(ErrorCode::cancelled, "an earlier item of the stream failed")),
      pipeline_gone_(failure_of(ErrorCode::shut_down, "the pipeline has been destroyed")),
      runtime_gone_(failure_of(ErrorCode::shut_down, "the runtime has shut down")) {
  Bindings bindings;
  for (WiredStage& wired : wire(std::move(stages), options.results)) {
    bindings.push_back(load_model(exchange.runtime, wired.stage));
    stations.emplace_back(*this, std::move(wired), stations.size(), bindings.back());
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

void PipelineCore::open(const std::shared_ptr<Flow>& flow) {
  std::list added{flow};
  const Exchange::Lock lock(exchange);
  require_room(streams_, options.max_streams, "streams");
  if (!open_streams_.emplace(flow->key, flow.get()).second) {
    fail(ErrorCode::invalid_argument, "stream {} is open already", in_quotes(flow->key));
  }
  flow->place = added.begin();
  flows_.splice(flows_.end(), added);
  ++streams_;
  flow->begin();
}

void PipelineCore::submit(const std::shared_ptr<Flow>& flow, Item item,
                          std::optional<std::chrono::nanoseconds> deadline) {
  const Exchange::Lock lock(exchange);
  require_room(requests_, options.max_requests, "requests");
  flow->place = flows_.insert(flows_.end(), flow);
  flow->is_request = true;
  ++requests_;
  flow->begin_with(std::move(item), after(exchange.now(), deadline));
}

std::shared_ptr<Flow> PipelineCore::find(const std::string& key) {
  const Exchange::Lock lock(exchange);
  const auto found = open_streams_.find(key);
  return found != open_streams_.end() ? *found->second->place : nullptr;
}

std::size_t& PipelineCore::flow_count(const Flow& flow) {
  return flow.is_request ? requests_ : streams_;
}

void PipelineCore::note_closed(const Flow& flow) noexcept {
  if (!flow.is_request) open_streams_.erase(flow.key);
}

void PipelineCore::note_ended(const Flow& flow) noexcept {
  exchange.ended_flows().splice(exchange.ended_flows().end(), flows_, flow.place);
  if (flows_.empty()) changed_.notify_all();
}

void PipelineCore::close() {
  exchange.refuse_own_wait("close the pipeline");
  Exchange::Lock lock(exchange);
  if (phase_ == Phase::running) phase_ = Phase::closed;
  for (const auto& flow : flows_) flow->seal();
  lock.wait(changed_, [&] { return flows_.empty(); });
}

void PipelineCore::stop(const Failure& reason) noexcept {
  {
    const Exchange::Lock lock(exchange);
    if (stop_reason_) return;
    stop_reason_ = reason;
    phase_ = Phase::stopped;
    for (const auto& flow : flows_) flow->stop(reason);
  }
  wind_down_if_stopped();
}

void PipelineCore::evict() noexcept { stop(runtime_gone_); }

void PipelineCore::shut_down() noexcept {
  stop(pipeline_gone_);
  if (exchange.is_inside()) return;
  if (phase_ != Phase::gone && exchange.threads().is_stepped()) exchange.runtime->settle();
  Exchange::Lock lock(exchange);
  lock.wait(changed_, [&] { return phase_ == Phase::gone; });
}

void PipelineCore::wind_down_if_stopped() noexcept {
  if (phase_ != Phase::stopped) return;
  {
    const Exchange::Lock lock(exchange);
    if (phase_ != Phase::stopped || !flows_.empty() ||
        !std::ranges::all_of(stations, &Station::is_idle)) {
      return;
    }
    phase_ = Phase::winding_down;
  }
  {
    // A function may own the pipeline's handle.
    const Exchange::Inside inside(exchange);
    for (Station& station : stations) station.dismiss();
  }
  Gate::Pass pass;
  const Exchange::Lock lock(exchange);
  pass = exchange.leave_runtime();
  phase_ = Phase::gone;
  changed_.notify_all();
}

std::vector<StageCounters> PipelineCore::counters() {
  std::vector<StageCounters> all;
  const Exchange::Lock lock(exchange);
  for (const Station& station : stations) {
    if (station.wired().role != WiredStage::Role::input) all.push_back(station.counters());
  }
  return all;
}

void PipelineCore::reset_counters() {
  const Exchange::Lock lock(exchange);
  for (Station& station : stations) station.tally = Tally(station.batch_size());
}

}  // namespace troupe::actors
