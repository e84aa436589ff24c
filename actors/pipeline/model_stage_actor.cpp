#include "actors/pipeline/model_stage_actor.hpp"

#include <algorithm>

#include "actors/model/request.hpp"
#include "actors/pipeline/stream_state.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// Whether an error says nothing about the items, so that each half would end the same way.
bool is_everyones(const Error& error) {
  using enum ErrorCode;
  const ErrorCode code = error.code();
  return code == cancelled || code == deadline_exceeded || code == shut_down ||
         code == device_lost || code == no_worker || code == worker_lost;
}

/// A model with state is not batched, and has only one item of a queue at a time.
std::shared_ptr<Affinity> affinity_for(const std::shared_ptr<LoadedModel>& model, StageQueue& queue,
                                       bool shares_state) {
  if (!model->line) return nullptr;
  if (queue.affinity_model.lock() != model) {
    queue.affinity = shares_state ? model->new_affinity() : model->new_state();
    queue.affinity_model = model;
  }
  return queue.affinity;
}

}  // namespace

void ModelStageActor::prepare() noexcept { binding_ = stage_.binding(); }

bool ModelStageActor::proceed() noexcept {
  try {
    if (ranges_.empty()) collect_arguments();
    while (!ranges_.empty()) {
      if (const std::shared_ptr<Request> request = request_; !request) {
        send();
      } else if (request->is_done()) {
        conclude();
      } else {
        request->then([this](const Result& /*result*/) { carry_on(); });
        return false;
      }
    }
  } catch (...) {
    for (Task& task : tasks_) task.fail(current_error());
    ranges_.clear();
    checks_.clear();
    outputs_.clear();
    const Exchange::Lock lock(exchange_);
    request_.reset();
  }
  members_.clear();
  arguments_.clear();
  binding_.reset();
  return true;
}

void ModelStageActor::collect_arguments() {
  for (Task& task : tasks_) {
    try {
      require_distinct(task.token->fields);
      arguments_.push_back(binding_->arguments_for(task.token->fields, task.queue->feedback));
      members_.push_back(&task);
    } catch (const Error& error) {
      task.fail(error);
    }
  }
  if (!members_.empty()) ranges_.push_back({0, members_.size()});
}

void ModelStageActor::send() {
  const Range range = ranges_.back();
  const Range sent = outputs_.empty() ? range : Range{range.first + checks_.back().row, 1};
  Inputs inputs;
  try {
    if (sent.count > 1 && !admit()) return;
    inputs = binding_->request_for(arguments_in(sent), stage_.cpu().context());
  } catch (const Error& error) {
    return retry_or_fail(error);
  }
  const std::shared_ptr<LoadedModel>& model =
      RuntimeAccess::loaded(binding_->model_for(sent.count));
  const auto request = std::make_shared<Request>(
      model, nullptr,
      affinity_for(model, *members_[sent.first]->queue, binding_->options.shares_state));
  request->keep_caches(binding_->kept_caches());
  request->feed_back(binding_->resident_states());
  {
    const Exchange::Lock lock(exchange_);
    request_ = request;
    cancel_if_unwanted();
  }
  // It is worth running for as long as any item can use it.
  const auto deadline_of = [](const Task* task) { return task->token->deadline; };
  const TimePoint deadline = deadline_of(std::ranges::max(members_in(range), {}, deadline_of));
  request->submit(std::move(inputs), deadline != never ? std::optional(deadline) : std::nullopt);
}

bool ModelStageActor::admit() {
  // The guard runs the application's rules of inference, and its handler of the log.
  const Visit visit(nullptr);
  const Exchange::Inside inside(exchange_);
  auto checks = binding_->guard().admit(arguments_in(ranges_.back()), stage_.cpu().context());
  checks ? void(checks_ = std::move(*checks)) : break_up();
  return checks.has_value();
}

void ModelStageActor::break_up() {
  const Range range = ranges_.back();
  ranges_.pop_back();
  checks_.clear();
  outputs_.clear();
  for (std::size_t row = range.count; row-- > 0;) ranges_.push_back({range.first + row, 1});
  if (range.count < members_.size()) return;
  const Exchange::Lock lock(exchange_);
  stage_.note_broken_up(tasks_.size());
}

void ModelStageActor::conclude() {
  const std::shared_ptr<Request> request = request_;
  const Result& result = *request->wait();
  const Range range = ranges_.back();
  {
    const Exchange::Lock lock(exchange_);
    request_.reset();
    if (result.ok() && range.count > stage_.largest_batch.size) {
      stage_.largest_batch = {range.count, ports_of(members_[range.first]->token->fields)};
    }
  }
  if (!outputs_.empty()) return conclude_check(result);
  if (!result.ok()) return retry_or_fail(result.error());
  try {
    outputs_ = binding_->split(result.outputs(), arguments_in(range), stage_.cpu().context());
  } catch (const Error& error) {
    return retry_or_fail(error);
  }
  if (checks_.empty()) hand_out();
}

void ModelStageActor::conclude_check(const Result& alone) {
  if (!alone.ok()) return is_everyones(alone.error()) ? retry_or_fail(alone.error()) : break_up();
  const BatchGuard::Check check = checks_.back();
  checks_.pop_back();
  if (!binding_->guard().agrees(arguments_in(ranges_.back()), check, outputs_[check.row],
                                alone.outputs())) {
    return break_up();
  }
  if (checks_.empty()) hand_out();
}

void ModelStageActor::hand_out() {
  const Range range = ranges_.back();
  ranges_.pop_back();
  for (auto own = outputs_.begin(); const Task* const task : members_in(range)) {
    auto [item, state] = binding_->outcome_of(task->token->fields, std::move(*own++));
    task->token->fields = std::move(item);
    // Without a state, other actors may have items of the same queue.
    if (!state.empty()) task->queue->feedback = std::move(state);
  }
  outputs_.clear();
}

void ModelStageActor::retry_or_fail(const Error& error) {
  const Range range = ranges_.back();
  ranges_.pop_back();
  checks_.clear();
  outputs_.clear();
  if (range.count == 1 || is_everyones(error)) {
    for (Task* const task : members_in(range)) task->fail(error);
    return;
  }
  const std::size_t half = range.count / 2;
  ranges_.push_back({range.first + half, range.count - half});
  ranges_.push_back({range.first, half});
}

void ModelStageActor::cancel_if_unwanted() noexcept {
  const auto is_unwanted = [](const Task& task) {
    return task.queue->stream.has_stopped(*task.token);
  };
  if (request_ && std::ranges::all_of(tasks_, is_unwanted)) request_->cancel();
}

}  // namespace troupe::actors
