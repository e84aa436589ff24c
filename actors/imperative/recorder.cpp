#include "actors/imperative/recorder.hpp"

#include <algorithm>

#include "actors/imperative/dispatcher.hpp"
#include "actors/scheduler/execution_unit.hpp"
#include "graph/ir/pen.hpp"
#include "troupe/ops.hpp"

namespace troupe::actors {
namespace {

thread_local Recorder* innermost_recorder = nullptr;

/// Its value, if shape rules may want that and it is at hand.
Tensor known_setting(const Array& array) {
  const auto [type, version] = look_at(array);
  const bool is_known = is_integer(type.dtype) && array.device() == Device() &&
                        version->is_ready() && version->value.is_tensor() &&
                        version->value.tensor().size() <= ir::Constant::most_eager_elements;
  return is_known ? version->value.tensor() : Tensor();
}

std::vector<bool> which_are_set(const std::vector<History::Slot>& slots) {
  std::vector<bool> flags;
  for (const History::Slot& slot : slots) flags.push_back(slot.has_value());
  return flags;
}

}  // namespace

Likeness::Likeness(const Array& array)
    : runtime_(ArrayAccess::cell(array).runtime),
      device_(array.device()),
      type_(ArrayAccess::cell(array).is_symbolic ? ArrayAccess::cell(array).type
                                                 : look_at(array).type),
      unsettled_(type_.shape && type_.shape->is_static() ? Array() : snapshot(array)) {}

Type Likeness::type() const { return {type_.dtype, unsettled_ ? unsettled_.shape() : type_.shape}; }

Array Likeness::filled_with(double value) const {
  const Shape shape = type().shape.value_or(Shape());
  const ir::Integers dims(shape.begin(), shape.end());
  return invoke(ops::Expand{},
                make_array(runtime_, Tensor::scalar(value).cast(type_.dtype), device_),
                make_array(runtime_, Tensor::of<std::int64_t>({std::ssize(dims)}, dims), Device()));
}

Array dense(const Array& array) {
  return array.storage() == Storage::dense ? array : invoke(ops::CastStorage{}, array);
}

/// A graph, ready to be run and to be differentiated.
struct Recorder::Prepared {
  Prepared(const ir::Graph& graph, const std::vector<bool>& wanted, std::string cache_key)
      : output_count(graph.outputs.size()), key(std::move(cache_key)) {
    try {
      pullback = ir::make_pullback(graph, wanted);
    } catch (const Error& error) {
      // Nobody may ever ask for this gradient.
      if (error.code() != ErrorCode::unsupported) throw;
      refusal = error;
      pullback.forward = graph.copy();
      for (std::size_t index = 0; index < output_count; ++index) pullback.seeded.push_back(index);
    }
  }

  Arrays issue(bool forward, std::span<const Array> inputs, const Array::Cell& home) const {
    return home.runtime->feature<Dispatcher>().issue(
        forward ? pullback.forward : pullback.backward,
        {.device = home.device, .outputs_stay_on_device = true}, inputs, home,
        key.empty() ? key : key + (forward ? 'f' : 'b'));
  }

  const std::size_t output_count;
  /// Empty if its compiled calls are not to be kept.
  const std::string key;
  ir::Pullback pullback;
  std::optional<Error> refusal;
};

Recorder::Recorder()
    : unit_(ExecutionUnit::current()), outer_(std::exchange(innermost_recorder, this)) {}

Recorder::~Recorder() { innermost_recorder = outer_; }

Recorder* Recorder::current() {
  Recorder* const open = innermost_recorder;
  return open != nullptr && open->unit_ == ExecutionUnit::current() ? open : nullptr;
}

std::size_t Recorder::follow(const Array& array) {
  const auto [place, is_new] = slots_.emplace(ArrayAccess::handle(array), history.slot_count);
  if (is_new) ++history.slot_count;
  return place->second;
}

void Recorder::note_copy(const Array& copy, const Array& original) {
  if (const History::Slot slot = slot_of(original)) slots_[ArrayAccess::handle(copy)] = *slot;
}

History::Slot Recorder::slot_of(const Array& array) const {
  const auto found = slots_.find(ArrayAccess::handle(array));
  return found != slots_.end() ? History::Slot(found->second) : std::nullopt;
}

std::vector<History::Slot> Recorder::slots_of(std::span<const Array> arrays) const {
  std::vector<History::Slot> slots;
  for (const Array& array : arrays) slots.push_back(slot_of(array));
  return slots;
}

void Recorder::refuse_write(const Array& array, std::string_view writer) const {
  require(!slot_of(array), "{} writes to an array that is part of the recording; use a new one",
          writer);
}

void Recorder::add(std::vector<History::Slot> inputs, std::span<const Array> outputs,
                   History::PullBack pull_back) {
  if (std::ranges::count(which_are_set(inputs), true) == 0) return;
  History::Entry entry{std::move(inputs), {}, std::move(pull_back)};
  for (const Array& output : outputs) {
    entry.outputs.push_back(output && is_floating(output.dtype()) ? History::Slot(follow(output))
                                                                  : std::nullopt);
  }
  history.entries.push_back(std::move(entry));
}

std::shared_ptr<const Recorder::Prepared> Recorder::prepare(const Call& call, Device device,
                                                            Arrays& inputs) {
  const ir::OpDef& def = call.op.def();
  ir::Key key;
  key.add("recorded");
  key.add(call.op);
  key.add(to_string(device));
  key.add(call.outputs.size());
  key.add(call.name);
  ir::Graph graph("");
  ir::Edges operands;
  for (const Array& input : call.inputs) {
    const Tensor known =
        input && operands.size() >= def.first_setting ? known_setting(input) : Tensor();
    const Type type = input ? look_at(input).type : Type{.kind = Value::Kind::none};
    key.add(type);
    key.add(known ? 2 : int{slot_of(input).has_value()});
    if (known) {
      key.add(known);
      operands.push_back(graph.add_constant(known));
    } else {
      operands.push_back(input ? graph.add_input({std::to_string(operands.size()), type})
                               : nullptr);
      if (input) inputs.push_back(input);
    }
  }
  std::shared_ptr<const Prepared>& prepared = prepared_[key.text()];
  if (!prepared) {
    const std::string name(call.name.empty() ? def.name : call.name);
    for (ir::Edge* const output :
         ir::Pen{graph, name}.add(call.op, operands, call.outputs.size())) {
      graph.add_output({"", output->type}, output);
    }
    prepared = std::make_shared<Prepared>(graph, which_are_set(slots_of(inputs)), key.text());
  }
  return prepared;
}

bool Recorder::issue(const Call& call, const Array::Cell& home) {
  const ir::OpDef& def = call.op.def();
  for (const Array& target : call.outputs) refuse_write(target, def.name);
  if (std::ranges::count(which_are_set(slots_of(call.inputs)), true) == 0) return false;

  Arrays inputs;
  const std::shared_ptr<const Prepared> prepared = prepare(call, home.device, inputs);
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    if (!call.outputs[index]) continue;
    require_destination(index, look_at(call.outputs[index]).type,
                        prepared->pullback.forward.outputs[index].edge->type);
  }

  const Arrays results = run(prepared, inputs, home);
  for (std::size_t index = 0; index < results.size(); ++index) {
    Array& target = call.outputs[index];
    if (!target) {
      target = results[index];
      continue;
    }
    home.runtime->feature<Dispatcher>().issue(
        {ir::Op(ops::Identity{}), {&results[index], 1}, {&target, 1}, def.name}, home);
    note_copy(target, results[index]);
  }
  return true;
}

bool Recorder::issue(const ir::Graph& graph, std::span<const Array> inputs, Arrays& outputs,
                     const Array::Cell& home) {
  const std::vector<bool> wanted = which_are_set(slots_of(inputs));
  if (std::ranges::count(wanted, true) == 0) return false;
  outputs = run(std::make_shared<Prepared>(graph, wanted, ""), inputs, home);
  return true;
}

Arrays Recorder::run(const std::shared_ptr<const Prepared>& prepared, std::span<const Array> inputs,
                     const Array::Cell& home) {
  Arrays outputs = prepared->issue(true, inputs, home);
  const Arrays residuals(outputs.begin() + static_cast<std::ptrdiff_t>(prepared->output_count),
                         outputs.end());
  outputs.resize(prepared->output_count);
  Arrays seeded;
  for (const std::size_t index : prepared->pullback.seeded) seeded.push_back(outputs[index]);
  const std::vector<Likeness> likenesses(seeded.begin(), seeded.end());
  add(slots_of(inputs), seeded,
      [prepared, residuals, likenesses, count = inputs.size(),
       place = ArrayAccess::make(home.runtime, home.device, Type())](const Arrays& seeds) {
        if (prepared->refusal) throw Error(*prepared->refusal);
        Arrays gradients(count);
        if (prepared->pullback.reached.empty()) return gradients;
        Arrays operands = residuals;
        for (std::size_t index = 0; index < seeds.size(); ++index) {
          operands.push_back(seeds[index] ? dense(seeds[index]) : likenesses[index].filled_with(0));
        }
        auto input = prepared->pullback.reached.begin();
        for (const Array& gradient : prepared->issue(false, operands, ArrayAccess::cell(place))) {
          gradients[*input++] = gradient;
        }
        return gradients;
      });
  return outputs;
}

}  // namespace troupe::actors
