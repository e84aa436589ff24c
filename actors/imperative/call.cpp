#include "actors/imperative/call.hpp"

#include "actors/imperative/dispatcher.hpp"
#include "actors/imperative/recorder.hpp"
#include "actors/imperative/tracing.hpp"
#include "graph/ir/dims.hpp"
#include "messaging/tensor/sparse.hpp"

namespace troupe::actors {
namespace {

/// The array that says where the call runs.
const Array::Cell& home_of(const Call& call) {
  for (const std::span<const Array> arrays : {call.inputs, std::span<const Array>(call.outputs)}) {
    for (const Array& array : arrays) {
      if (array) return ArrayAccess::cell(array);
    }
  }
  require(call.place != nullptr && *call.place,
          "{} is given no array, so Operator::on must say where it runs", call.op.def().name);
  return ArrayAccess::cell(*call.place);
}

void require_together(const Call& call, const Array::Cell& home) {
  const ir::OpDef& def = call.op.def();
  const auto check = [&](const Array& array, std::string_view side, std::size_t index,
                         bool may_be_on_host) {
    if (!array) return;
    const Array::Cell& cell = ArrayAccess::cell(array);
    require(cell.runtime == home.runtime, "{}: {} {} belongs to another runtime", def.name, side,
            index);
    if (cell.device == home.device) return;
    may_be_on_host |= !dtypes::accelerated.contains(cell.type.dtype) || is_sparse(cell.type.kind);
    require(may_be_on_host && cell.device == Device(),
            "{}: {} {} is on {}, but the call runs on {}; copy_to moves an array", def.name, side,
            index, to_string(cell.device), to_string(home.device));
  };
  for (std::size_t index = 0; index < call.inputs.size(); ++index) {
    check(call.inputs[index], "input", index, index >= def.first_setting);
  }
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    check(call.outputs[index], "output", index, false);
    for (std::size_t other = 0; other < index && call.outputs[index]; ++other) {
      require(!ArrayAccess::same(call.outputs[index], call.outputs[other]),
              "{}: outputs {} and {} are the same array", def.name, other, index);
    }
  }
}

}  // namespace

void perform(const Call& call) {
  if (Tracing* const tracing = Tracing::current()) return tracing->add(call);
  const Array::Cell& home = home_of(call);
  require_together(call, home);
  Recorder* const recorder = Recorder::current();
  if (recorder != nullptr && !call.op.traits().opaque && recorder->issue(call, home)) return;
  home.runtime->feature<Dispatcher>().issue(call, home);
}

Arrays perform(const ir::Op& op, std::span<const Array> inputs, std::span<const Array> given,
               std::size_t count, std::string_view name, const Array* place) {
  require(count == 0 || given.empty() || count == given.size(),
          "{} is asked for {} outputs, but is given {} arrays for them", op.def().name, count,
          given.size());
  Arrays outputs(given.begin(), given.end());
  if (given.empty()) outputs.resize(count > 0 ? count : op.usual_output_count());
  const Call call{op, inputs, outputs, name, place};
  op.traits().opaque ? perform_custom(call) : perform(call);
  return outputs;
}

Array snapshot(const Array& array) {
  if (Tracing* const tracing = Tracing::current()) return tracing->snapshot(array);
  const Array::Cell& cell = ArrayAccess::cell(array);
  auto [type, version] = look_at(array);
  Array copy = ArrayAccess::make(cell.runtime, cell.device, type, std::move(version));
  if (Recorder* const recorder = Recorder::current()) recorder->note_copy(copy, array);
  return copy;
}

void require_destination(std::size_t index, const Type& target, const Type& result) {
  if (target.dtype == result.dtype && target.kind == result.kind &&
      (!target.shape || !result.shape || ir::can_agree(*target.shape, *result.shape))) {
    return;
  }
  fail(ErrorCode::invalid_argument, "output {} is {}, but the array that is given for it is {}",
       index, result, target);
}

}  // namespace troupe::actors
