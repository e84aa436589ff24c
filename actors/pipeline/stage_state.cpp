#include "actors/pipeline/stage_state.hpp"

#include <algorithm>

#include "actors/model/loaded_model.hpp"
#include "actors/pipeline/function_actor.hpp"
#include "actors/pipeline/model_stage_actor.hpp"
#include "actors/pipeline/pipeline_core.hpp"
#include "actors/pipeline/results_actor.hpp"
#include "actors/pipeline/stream_state.hpp"
#include "actors/scheduler/spawn.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

using Role = WiredStage::Role;

/// A function may wait for the next stage or for the world, so it has more calls than threads.
constexpr std::size_t least_calls = 64;
/// A callback that takes this long is worth waking another thread for.
constexpr std::chrono::milliseconds slow_call(1);
/// How many queues whose items do not fit a batch are passed over before it starts as it is.
constexpr std::size_t most_misfits = 256;

Failure failure_at(const Stage& stage, ErrorCode code, const std::string& message) {
  return std::make_shared<Error>(in_stage(stage.name, {code, message}));
}

std::size_t capacity_of(const Channel& channel) {
  return channel.overload == Overload::keep_latest ? 1 : channel.capacity;
}

CpuDevice& cpu_of(const WiredStage& wired, const PipelineCore& core) try {
  return core.exchange.runtime->device(wired.declared.device)->host();
} catch (const Error& error) {
  throw in_stage(wired.declared.name, error);
}

std::size_t concurrency_of(const WiredStage& wired, const ModelBinding* model,
                           const ThreadPool& threads) {
  if (wired.declared.concurrency > 0) return wired.declared.concurrency;
  if (model != nullptr) return RuntimeAccess::loaded(model->model)->width;
  return std::max<std::size_t>(threads.count(), least_calls);
}

}  // namespace

void Task::fail(const Error& error) noexcept {
  try {
    failure = std::make_shared<Error>(in_stage(queue->stage.wired().declared.name, error));
  } catch (...) {
    failure = current_failure();
  }
}

StageState::Listing::Listing(StageQueue& queue)
    : unlisted_(ReadyQueues{{{}, &queue}}.extract(Rank())) {}

StageState::StageState(PipelineCore& core, WiredStage wired, std::size_t index,
                       std::shared_ptr<const ModelBinding> model)
    : exchange(core.exchange),
      paths(core.paths),
      number(index),
      refused(failure_at(wired.declared, ErrorCode::overloaded, "its channel is full")),
      dropped(
          failure_at(wired.declared, ErrorCode::dropped, "the item was dropped for a newer one")),
      expired(
          failure_at(wired.declared, ErrorCode::deadline_exceeded, "the item's deadline passed")),
      tally(model ? model->options.batching.max_size : 0),
      core_(core),
      wired_(std::move(wired)),
      cpu_(&cpu_of(wired_, core)),
      capacity_(capacity_of(wired_.declared.channel)),
      batch_size_(model ? model->options.batching.max_size : 1),
      batch_wait_(model ? model->options.batching.max_wait : std::chrono::nanoseconds()),
      concurrency_(concurrency_of(wired_, model.get(), cpu().threads)),
      is_elastic_(!model && wired_.declared.concurrency == 0) {
  // The binding has the options now, and a model that is swapped out must not be held here.
  if (model) wired_.declared.work = stages::Map();
  bind(std::move(model));
  // With one, every item is worked on even if no more can be made.
  if (wired_.role != Role::input) spawn_actor();
}

std::shared_ptr<const ModelBinding> StageState::bind(
    std::shared_ptr<const ModelBinding> model) noexcept {
  const bool is_serial = wired_.role == Role::per_stream || wired_.role == Role::results ||
                         (model && model->has_state());
  window_ = is_serial ? 1 : concurrency_ * batch_size_;
  // One request can use all the threads of a model that is here.
  const bool shares_threads =
      model && wired_.declared.concurrency == 0 && !RuntimeAccess::loaded(model->model)->deployment;
  if (model) cpu_ = &RuntimeAccess::loaded(model->model)->program.device.host();
  prompt_window_ = shares_threads ? 1 : window_;
  return std::exchange(binding_, std::move(model));
}

CpuDevice& StageState::cpu() const {
  return wired_.role == Role::results ? core_.stages[number - 1].cpu() : *cpu_;
}

bool StageState::expects_slow_call(const StageQueue& queue) const {
  // With more calls than slots, some have gone to sleep.
  return queue.was_slow || last_was_slow_ || std::cmp_greater(working_, cpu().threads.count());
}

bool StageState::has_expired(const Token& token) const {
  // A result has been paid for, so it is delivered even if it is late.
  return token.deadline <= exchange.now() && token.kind == Token::Kind::item &&
         wired_.role != Role::results;
}

Failure StageState::failure(ErrorCode code, const std::string& message) const {
  return failure_at(wired_.declared, code, message);
}

void StageState::fail(TokenQueue& tokens, Token& token, const Failure& reason,
                      std::uint64_t Tally::* count) noexcept {
  exchange.discard(token);
  token.failure = reason;
  tokens.change(token, Token::Kind::failure);
  ++(tally.*count);
  if (token.fate && !token.fate->failure) *token.fate = {reason, number};
}

void StageState::list(StageQueue& queue, std::size_t offer, std::size_t depth) noexcept {
  Listing& listing = queue.listing;
  depth_ += depth - std::exchange(listing.depth_, depth);
  offered_ += offer - std::exchange(listing.offer_, offer);
  for (const std::size_t earlier : wired_.paces) core_.stages[earlier].call_actor();
  if (offer == 0) return unlist(listing);
  if (listing.unlisted_) {
    listing.unlisted_.key() = {-std::int64_t{queue.stream.priority}, turns_++};
    listing.position_ = ready_.insert(ready_.end(), std::move(listing.unlisted_));
  }
  call_actor();
}

void StageState::unlist(Listing& listing) noexcept {
  if (!listing.unlisted_) listing.unlisted_ = ready_.extract(listing.position_);
}

bool StageState::is_ahead() const {
  // One stream's parts could keep a stage busy for ever, so only whole items count.
  return !wired_.expands() && std::ranges::any_of(wired_.paced_by, [&](std::size_t later) {
    const StageState& stage = core_.stages[later];
    return stage.has_backlog() && stage.wired_.lineage == wired_.lineage;
  });
}

bool StageState::runs_singly(const StageQueue& queue) const {
  return binding_ && binding_->runs_singly(queue.next().fields, queue.feedback);
}

TimePoint StageState::due() const {
  if (ready_.empty() || is_ahead()) return never;
  const StageQueue& first = *ready_.begin()->second;
  if (working_ == 0 || has_backlog() || runs_singly(first)) return exchange.now();
  return after(first.next().arrival, batch_wait_);
}

void StageState::call_actor() noexcept {
  if (seeking_ > 0 || (working_ == concurrency_ && !is_elastic_)) return;
  try {
    if (const TimePoint time = due(); time > exchange.now()) return exchange.wake_at(time, *this);
    if (idle_.empty()) spawn_actor();
  } catch (const std::exception&) {
    return;  // An actor is at work, and will get to it.
  }
  ++seeking_;
  exchange.call(*idle_.back());
  idle_.pop_back();
}

void StageState::spawn_actor() {
  caf::actor_system& system = cpu().threads.system();
  // An actor must be able to become idle when there is no memory.
  if (idle_.capacity() <= actors_.size()) idle_.reserve(2 * actors_.size() + 1);
  switch (wired_.role) {
    case Role::infer:
      return idle_.push_back(spawn_into<ModelStageActor>(actors_, system, core_, *this));
    case Role::results:
      return idle_.push_back(spawn_into<ResultsActor>(actors_, system, core_, *this));
    default: return idle_.push_back(spawn_into<FunctionActor>(actors_, system, core_, *this));
  }
}

void StageState::serve(StageActor& actor, std::vector<Task>& tasks, bool rest) noexcept {
  if (!tasks.empty()) {
    --working_;
    ++seeking_;
    if (wired_.role == Role::results) {
      last_was_slow_ = tasks[0].queue->was_slow = exchange.now() - tasks[0].start >= slow_call;
    }
    for (const Task& task : tasks) task.queue->stream.finish(task);
    tasks.clear();
  }
  if (!rest && due() <= exchange.now()) take(tasks);
  --seeking_;
  if (tasks.empty()) {
    idle_.push_back(&actor);
  } else {
    ++working_;
    if (binding_) ++tally.batches[tasks.size()];
  }
  call_actor();
}

void StageState::take(std::vector<Task>& tasks) noexcept {
  std::size_t group = 0;
  std::size_t misfits = 0;
  for (auto next = ready_.begin(); next != ready_.end() && tasks.size() < batch_size_;) {
    const Rank rank = next->first;
    StageQueue& queue = *next->second;
    if (has_expired(queue.next())) {
      queue.stream.refresh(queue);
      next = ready_.lower_bound(rank);
      continue;
    }
    const std::size_t own_group =
        binding_ ? binding_->group_of(queue.next().fields, queue.feedback) : 0;
    if (tasks.empty()) group = own_group;
    if (own_group == group) {
      const bool is_last = tasks.empty() && runs_singly(queue);
      unlist(queue.listing);  // If it has more, it comes back behind the others.
      tasks.push_back(queue.stream.start(queue));
      if (is_last) return;
    } else if (++misfits == most_misfits) {
      return;
    }
    next = ready_.upper_bound(rank);
  }
}

void StageState::note_broken_up(std::size_t size) noexcept {
  // The counters may have been reset since it was taken.
  if (tally.batches[size] > 0) --tally.batches[size];
  tally.batches[1] += size;
}

void StageState::cancel_unwanted() const noexcept {
  for (const caf::strong_actor_ptr& actor : actors_) {
    static_cast<StageActor*>(actor->get())->cancel_if_unwanted();
  }
}

void StageState::dismiss() noexcept {
  idle_.clear();
  actors_.clear();
  binding_.reset();
  wired_.declared.work = stages::Map();
}

}  // namespace troupe::actors
