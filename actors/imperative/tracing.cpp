#include "actors/imperative/tracing.hpp"

#include "actors/imperative/dispatcher.hpp"
#include "actors/imperative/recorder.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/builder/builder.hpp"
#include "graph/ir/describe.hpp"

namespace troupe::actors {
namespace {

thread_local Tracing* innermost = nullptr;

}  // namespace

Tracing::Tracing(Array home)
    : home_(std::move(home)),
      unit_(ExecutionUnit::current()),
      outer_(std::exchange(innermost, this)) {}

void Tracing::close() {
  if (innermost == this) innermost = outer_;
}

Tracing* Tracing::current() {
  Tracing* const open = innermost;
  return open != nullptr && open->unit_ == ExecutionUnit::current() ? open : nullptr;
}

Symbol Tracing::symbol_of(const Array& array) {
  if (!array) return {};
  const Array::Cell& cell = ArrayAccess::cell(array);
  const Array::Cell& home = ArrayAccess::cell(home_);
  require(cell.runtime == home.runtime, "control flow is given an array of another runtime");
  if (cell.is_symbolic) return cell.symbol;
  require(cell.device == home.device || cell.device == Device(),
          "control flow on {} is given an array on {}; copy_to moves an array",
          to_string(home.device), to_string(cell.device));

  const auto [type, version] = look_at(array);
  const Recorder* const recorder = Recorder::current();
  const History::Slot slot = recorder != nullptr ? recorder->slot_of(array) : std::nullopt;
  Symbol& known = captured_[{version.get(), slot}];
  if (known) return known;
  versions_.push_back(version);
  // Shape rules can then read it.
  if (!slot && cell.device == Device() && version->is_ready() && version->value.is_tensor() &&
      version->value.tensor().size() <= ir::Constant::most_eager_elements) {
    return known = graph_.constant(version->value.tensor());
  }
  inputs_.push_back(ArrayAccess::make(cell.runtime, cell.device, type, version));
  if (slot) Recorder::current()->note_copy(inputs_.back(), array);
  return known = graph_.input(fmt::format("array {}", inputs_.size() - 1), type);
}

Symbols Tracing::symbols_of(const Arrays& arrays) {
  Symbols symbols;
  for (const Array& array : arrays) symbols.push_back(symbol_of(array));
  return symbols;
}

Arrays Tracing::arrays_of(const Symbols& symbols) const {
  const Array::Cell& home = ArrayAccess::cell(home_);
  Arrays arrays;
  for (const Symbol symbol : symbols) {
    arrays.push_back(
        ArrayAccess::make(home.runtime, home.device, graph_.type(symbol), VersionPtr(), symbol));
  }
  return arrays;
}

void Tracing::add(const Call& call) {
  GraphAccess::State& state = GraphAccess::state(graph_);
  const std::string name(call.name);
  const std::string reader = ir::title_of(call.op, name);
  for (const Array& target : call.outputs) {
    require(!target || state.is_innermost(ArrayAccess::cell(target).symbol),
            "{} writes to an array from outside its body; make that a state of the loop, or return "
            "the new value",
            reader);
  }
  ir::Edges inputs;
  for (const Array& input : call.inputs) inputs.push_back(state.reach(symbol_of(input), reader));
  const Arrays results = all_or_nothing(state.innermost(), [&] {
    Arrays made = arrays_of(state.add(call.op, name, std::move(inputs), call.outputs.size()));
    for (std::size_t index = 0; index < made.size(); ++index) {
      if (!call.outputs[index]) continue;
      require_destination(index, ArrayAccess::cell(call.outputs[index]).type,
                          ArrayAccess::cell(made[index]).type);
    }
    return made;
  });
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (!call.outputs[index]) call.outputs[index] = results[index];
    ArrayAccess::cell(call.outputs[index]).symbol = ArrayAccess::cell(results[index]).symbol;
  }
}

Array Tracing::snapshot(const Array& array) {
  GraphAccess::State& state = GraphAccess::state(graph_);
  return arrays_of(state.symbols(state.reach_all({symbol_of(array)}, "a copy"))).front();
}

Arrays Tracing::run(const Symbols& results) {
  for (std::size_t index = 0; index < results.size(); ++index) {
    graph_.output(std::to_string(index), results[index]);
  }
  close();
  const Array::Cell& home = ArrayAccess::cell(home_);
  Recorder* const recorder = Recorder::current();
  if (Arrays outputs;
      recorder != nullptr && recorder->issue(GraphAccess::ir(graph_), inputs_, outputs, home)) {
    return outputs;
  }
  return home.runtime->feature<Dispatcher>().issue(
      GraphAccess::ir(graph_), {.device = home.device, .outputs_stay_on_device = true}, inputs_,
      home);
}

}  // namespace troupe::actors
