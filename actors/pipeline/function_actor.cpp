#include "actors/pipeline/function_actor.hpp"

#include <algorithm>

#include "actors/nodes/observing/inspection.hpp"
#include "actors/pipeline/stream_state.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "actors/scheduler/supervisor.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

void require_takes(const Item& item, const WiredStage& wired) {
  require_distinct(item);
  require_fields(item, wired.declared.takes);
}

}  // namespace

bool FunctionActor::proceed() noexcept {
  Task& task = tasks_.front();
  const Stage& declared = stage_.wired().declared;
  const Visit visit(nullptr);
  const Exchange::Inside inside(exchange_);
  std::unique_ptr<Inspection> inspection;
  std::string path;
  if_memory_allows([&] {
    inspection = exchange_.runtime->inspect(nullptr, declared.name, declared.device);
    if (inspection) path = fmt::format("{}[{}]/", task.queue->stream.key, task.token->sequence);
  });
  if (!inspection) {
    work_on(task);
    return true;
  }
  Activity& activity = inspection->request();
  activity.kind = Activity::Kind::stage;
  activity.op = to_string(stage_.wired().role);
  activity.path = path;
  activity.ready = task.token->arrival;
  inspection->start(activity);
  work_on(task);
  inspection->stop(activity, task.failure.get());
  return true;
}

void FunctionActor::work_on(Task& task) noexcept {
  const Blocking slot(stage_.wired().declared.blocks);
  try {
    if (task.token->kind == Token::Kind::item) {
      call_function(*task.token, *task.queue);
    } else if (task.queue->processor) {
      task.queue->processor->flush(*this);
    }
  } catch (...) {
    task.fail(application_error());
  }
}

void FunctionActor::call_function(Token& token, StageQueue& queue) {
  const WiredStage& wired = stage_.wired();
  const auto& work = wired.declared.work;
  Item& item = token.fields;
  if (const auto* const gather = std::get_if<stages::Gather>(&work)) {
    const std::vector<Result> parts = std::move(token.parts);
    for (const Result& part : parts) {
      if (part.ok()) require_takes(part.outputs(), wired);
    }
    item = checked(gather->function(item, parts));
    return;
  }
  require_takes(item, wired);
  if (const auto* const map = std::get_if<stages::Map>(&work)) {
    item = checked(map->function(item));
    return;
  }
  if (const auto* const route = std::get_if<stages::Route>(&work)) {
    token.branch = branch_named(route->function(item));
    return;
  }
  const auto* const expand = std::get_if<stages::Expand>(&work);
  expand != nullptr ? expand->function(item, *this) : call_processor(item, queue);
  if (!wired.is_gathered) item = {};
}

void FunctionActor::call_processor(const Item& item, StageQueue& queue) {
  if (!queue.processor) {
    queue.processor =
        std::get<stages::PerStream>(stage_.wired().declared.work).create(queue.stream.key);
    if (!queue.processor) fail(ErrorCode::custom_failed, "it made no processor for the stream");
  }
  queue.processor->process(item, *this);
}

std::size_t FunctionActor::branch_named(const std::string& name) const {
  const std::vector<WiredStage::Target>& branches = stage_.wired().targets;
  const auto found = std::ranges::find(branches, name, &WiredStage::Target::name);
  if (found != branches.end()) return found->stage;
  fail(ErrorCode::custom_failed, "it chose {}, but its branches are {}", in_quotes(name),
       comma_separated(branches, [](const auto& branch) { return in_quotes(branch.name); }));
}

void FunctionActor::emit(Item item) {
  tasks_.front().queue->stream.emit(tasks_.front(), checked(std::move(item)));
}

Item FunctionActor::checked(Item item) const try {
  if (const auto& gives = stage_.wired().declared.gives) require_fields(item, *gives);
  return item;
} catch (const Error& error) {
  fail(ErrorCode::custom_failed, "it gave other than it declares: {}", error.what());
}

}  // namespace troupe::actors
