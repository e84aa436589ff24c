#include "actors/pipeline/function_actor.hpp"

#include "actors/pipeline/stream_state.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

void require_takes(const Item& item, const WiredStage& wired) {
  require_distinct(item);
  require_fields(item, wired.stage.takes);
}

}  // namespace

bool FunctionActor::proceed() noexcept {
  Task& task = tasks_.front();
  const Visit visit(nullptr);
  const Exchange::Inside inside(exchange_);
  std::optional<ThreadPool::Blocking> slot;
  if (station_.wired().stage.blocks) slot.emplace();
  try {
    if (task.token->kind == Token::Kind::item) {
      call_function(*task.token, *task.lane);
    } else if (task.lane->processor) {
      task.lane->processor->flush(*this);
    }
  } catch (...) {
    task.fail(application_error());
  }
  return true;
}

void FunctionActor::call_function(Token& token, Lane& lane) {
  const WiredStage& wired = station_.wired();
  const auto& work = wired.stage.work;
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
  const auto* const expand = std::get_if<stages::Expand>(&work);
  expand != nullptr ? expand->function(item, *this) : call_processor(item, lane);
  if (!wired.is_gathered) item = {};
}

void FunctionActor::call_processor(const Item& item, Lane& lane) {
  if (!lane.processor) {
    lane.processor = std::get<stages::PerStream>(station_.wired().stage.work).create(lane.flow.key);
    if (!lane.processor) fail(ErrorCode::custom_failed, "it made no processor for the stream");
  }
  lane.processor->process(item, *this);
}

void FunctionActor::emit(Item item) {
  tasks_.front().lane->flow.emit(tasks_.front(), checked(std::move(item)));
}

Item FunctionActor::checked(Item item) const try {
  if (const auto& gives = station_.wired().stage.gives) require_fields(item, *gives);
  return item;
} catch (const Error& error) {
  fail(ErrorCode::custom_failed, "it gave other than it declares: {}", error.what());
}

}  // namespace troupe::actors
