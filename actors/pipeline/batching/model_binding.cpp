#include "actors/pipeline/batching/model_binding.hpp"

#include <algorithm>

#include "actors/model/loaded_model.hpp"
#include "kernels/cache.hpp"
#include "messaging/tensor/resident.hpp"
#include "support/fail.hpp"
#include "support/spelling.hpp"

namespace troupe::actors {
namespace {

std::size_t number_of(const std::vector<Port>& ports, std::string_view role,
                      const std::string& name) {
  if (const Port* const port = find_port(ports, name)) return port - ports.data();
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  fail(ErrorCode::invalid_argument, "the model has no {} {}{}", role, in_quotes(name),
       suggestion(name, names));
}

void check_value(const Port& port, const Value& value) {
  const Type type = Type::of(value);
  ir::check_argument(port, &type);
}

void require_feeds(const Port& output, const Port& input) try {
  ir::check_argument(input, &output.type);
} catch (const Error& error) {
  fail(error, "output {} cannot be fed back: {}", in_quotes(output.name), error.what());
}

Tensor zero_state(const Port& port, const Batching& batching) {
  std::optional<Shape> shape = port.type.shape;
  // A batch axis that is declared holds even for batches of one.
  const auto declared = batching.axes.find(port.name);
  if (shape && declared != batching.axes.end() && declared->second < shape->rank()) {
    (*shape)[declared->second] = 1;
  }
  if (!shape || !shape->is_static()) {
    fail(ErrorCode::invalid_argument, "input {} is {}, so its feedback needs an initial value",
         in_quotes(port.name), port.type);
  }
  return Tensor::zeros(port.type.dtype, *shape);
}

/// `cache` is the dtype in which the state is a cache, if it is one.
Value as_state(const Value& value, std::optional<DType> cache) {
  return cache ? kernels::start_cache(value.tensor().cast(*cache)) : value;
}

stages::Infer with_model(stages::Infer options, const Model& model) {
  options.model = model;
  return options;
}

std::unique_ptr<Batcher> batcher_for(const Model& model, const stages::Infer& options) {
  const Batching& batching = options.batching;
  constexpr std::size_t largest = 4096;
  require(batching.max_size >= 1 && batching.max_size <= largest,
          "its max_size is {}, but must be from 1 to {}", batching.max_size, largest);
  require(batching.max_wait.count() >= 0, "its max_wait is negative");
  if (batching.max_size == 1) return nullptr;
  const LoadedModel& loaded = *RuntimeAccess::loaded(model);
  require(!loaded.options.outputs_stay_on_device || model.device().kind == Device::Kind::cpu,
          "a model whose outputs stay on its device cannot be batched");
  return std::make_unique<Batcher>(model, options);
}

}  // namespace

ModelBinding::ModelBinding(const std::string& stage, Model loaded, stages::Infer given)
    : model(std::move(loaded)),
      options(with_model(std::move(given), model)),
      batcher_(batcher_for(model, options)) {
  for (const auto& [name, value] : options.constants) {
    check_value(model.inputs()[number_of(model.inputs(), "input", name)], value);
  }
  for (const Feedback& feedback : options.feedback) add_feedback(feedback);
  for (const auto& [name, field] : options.fields) {
    if (find_port(model.inputs(), name) == nullptr) {
      number_of(model.outputs(), "input or output", name);
    }
  }
  const auto field_for = [&](const Port& port) {
    return options.fields.contains(port.name) ? options.fields.at(port.name) : port.name;
  };

  for (std::size_t input = 0; input < model.inputs().size(); ++input) {
    const Port& port = model.inputs()[input];
    if (options.constants.contains(port.name) ||
        std::ranges::count(loops_, input, &Loop::input) > 0) {
      continue;
    }
    sources_.push_back({input, field_for(port)});
    takes_.push_back({field_for(port), item_type(input), {}, port.has_default});
  }
  for (const std::string& name : options.keep) takes_.push_back({name, {}});
  for (const Port& port : model.outputs()) output_fields_.push_back(field_for(port));
  if (batcher_) guard_ = std::make_unique<BatchGuard>(stage, model, *batcher_, options.constants);
}

void ModelBinding::add_feedback(const Feedback& feedback) {
  Loop loop{number_of(model.inputs(), "input", feedback.input),
            number_of(model.outputs(), "output", feedback.output)};
  require(!options.constants.contains(feedback.input) &&
              std::ranges::count(loops_, loop.input, &Loop::input) == 0,
          "input {} is given twice", in_quotes(feedback.input));
  require_feeds(model.outputs()[loop.output], model.inputs()[loop.input]);

  const Port port{feedback.input, item_type(loop.input)};
  const Tensor initial = feedback.initial ? feedback.initial : zero_state(port, options.batching);
  check_value(port, initial);
  if (!batcher_) {
    loop.cache =
        RuntimeAccess::loaded(model)->program.signature.cache_between(loop.output, loop.input);
    resident_states_.push_back({loop.output, loop.input});
  }
  sources_.push_back({.input = loop.input, .state = loops_.size()});
  loops_.push_back(loop);
  initial_state_.push_back(as_state(initial, loop.cache));
}

Type ModelBinding::item_type(std::size_t input) const {
  const Type& declared = model.inputs()[input].type;
  return batcher_ ? batcher_->item_type(input, declared) : declared;
}

bool ModelBinding::has_state() const {
  return !loops_.empty() || RuntimeAccess::loaded(model)->line != nullptr;
}

std::vector<Port> ModelBinding::gives(const KnownFields& taken) const {
  std::vector<Port> ports;
  for (std::size_t output = 0; output < output_fields_.size(); ++output) {
    Type type = model.outputs()[output].type;
    for (const Loop& loop : loops_) {
      if (loop.output == output) type.dtype = loop.cache.value_or(type.dtype);
    }
    add_port(ports, {output_fields_[output], type});
  }
  for (const std::string& name : options.keep) {
    const Port* const known = taken ? find_port(*taken, name) : nullptr;
    add_port(ports, {name, known != nullptr ? known->type : Type()});
  }
  return ports;
}

void ModelBinding::require_states_of(const ModelBinding& older) const {
  for (std::size_t state = 0; state < loops_.size(); ++state) {
    const Port& input = model.inputs()[loops_[state].input];
    require_feeds(older.model.outputs()[older.loops_[state].output], input);
    Type first = Type::of(older.initial_state_[state]);
    first.dtype = older.model.inputs()[older.loops_[state].input].type.dtype;
    ir::check_argument(input, &first);
  }
}

const Value* ModelBinding::value_of(const Source& source, const Item& item,
                                    const FeedbackState& state) const {
  if (!source.state) return find_field(item, source.field);
  return &(state.empty() ? initial_state_ : state)[*source.state];
}

std::size_t ModelBinding::group_of(const Item& item, const FeedbackState& state) const {
  return batcher_ ? group_of(item, state, guard_->pads()) : 0;
}

bool ModelBinding::runs_singly(const Item& item, const FeedbackState& state) const {
  return guard_ && guard_->has_refused_any() && guard_->has_refused(group_of(item, state, false));
}

std::size_t ModelBinding::group_of(const Item& item, const FeedbackState& state, bool pads) const {
  std::size_t group = 0;
  for (const Source& source : sources_) {
    const Value* const value = value_of(source, item, state);
    if (value != nullptr) group += batcher_->group_of(source.input, *value, pads);
  }
  return group;
}

Arguments ModelBinding::arguments_for(const Item& item, const FeedbackState& state) const {
  require_fields(item, takes_);
  Arguments arguments(model.inputs().size());
  for (const Source& source : sources_) {
    const Value* const value = value_of(source, item, state);
    if (value == nullptr) continue;
    Value& argument = arguments[source.input] = *value;
    if (!batcher_) continue;
    if (argument.is_tensor()) argument = fetched(argument.tensor());
    batcher_->check(source.input, argument);
  }
  return arguments;
}

Inputs ModelBinding::request_for(std::span<const Arguments> items,
                                 const kernels::Context& context) const {
  Arguments values = items.size() > 1 ? batcher_->stack(items, context) : items.front();
  Inputs inputs = options.constants;
  for (const Source& source : sources_) {
    Value& value = values[source.input];
    if (value.kind() != Value::Kind::none) {
      inputs.add(model.inputs()[source.input].name, std::move(value));
    }
  }
  return inputs;
}

std::vector<std::vector<Value>> ModelBinding::split(const Outputs& outputs,
                                                    std::span<const Arguments> items,
                                                    const kernels::Context& context) const {
  if (items.size() > 1) return batcher_->split(outputs, items, context);
  std::vector<std::vector<Value>> only(1);
  for (const NamedValue& output : outputs) only.front().push_back(output.value);
  return only;
}

std::vector<bool> ModelBinding::kept_caches() const {
  std::vector<bool> kept;
  for (const Loop& loop : loops_) {
    // An output that is fed to two inputs is a cache for one at most.
    if (!loop.cache || std::ranges::count(loops_, loop.output, &Loop::output) > 1) continue;
    kept.resize(output_fields_.size());
    kept[loop.output] = true;
  }
  return kept;
}

ModelBinding::Outcome ModelBinding::outcome_of(const Item& item, std::vector<Value> outputs) const {
  Outcome outcome;
  for (const Loop& loop : loops_)
    outcome.state.push_back(as_state(outputs[loop.output], loop.cache));
  for (std::size_t state = 0; state < loops_.size(); ++state) {
    if (loops_[state].cache)
      outputs[loops_[state].output] = kernels::lend_cache(outcome.state[state].tensor());
  }
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    outcome.item.add(output_fields_[output], std::move(outputs[output]));
  }
  for (const std::string& name : options.keep) outcome.item.add(name, item.value(name));
  return outcome;
}

}  // namespace troupe::actors
