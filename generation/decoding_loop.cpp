#include "generation/decoding_loop.hpp"

#include <algorithm>
#include <cmath>

#include "text/refuse.hpp"
#include "troupe/ops.hpp"

namespace troupe::generation {
namespace {

using text::refuse;
using Cache = DecodingLoop::Cache;
using NamedSymbols = std::map<std::string, Symbol>;

bool is_past(std::string_view name) {
  return name.starts_with("past") && name != "past_sequence_length";
}

/// Whether it holds the encoder's keys or values, which never change.
bool is_of_encoder(std::string_view name) {
  return name.find(".encoder.") != std::string_view::npos;
}

/// The output that an input's next value is, as in "past_key_values.0.key" and "present.0.key".
std::string present_of(std::string_view past) {
  constexpr std::string_view usual = "past_key_values";
  return fmt::format("present{}", past.substr(past.starts_with(usual) ? usual.size() : 4));
}

Cache cache_for(const Port& port, const Configuration& configuration) {
  const auto refuse_port = [&] {
    refuse(ErrorCode::unsupported,
           "neither the decoder nor its configuration gives the sizes of its cache \"{}\", {}",
           port.name, to_string(port));
  };
  Shape shape = port.type.shape.value_or(Shape{dynamic, dynamic, dynamic, dynamic});
  std::optional<std::size_t> positions;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != dynamic) continue;
    const bool slides =
        axis < port.dim_names.size() && port.dim_names[axis].find("sliding") != std::string::npos;
    if (axis == 0) {
      shape[axis] = 1;
    } else if (axis + 2 == shape.rank() && !slides) {
      shape[axis] = 0;
      positions = axis;
    } else {
      shape[axis] = slides      ? configuration.sliding_positions
                    : axis == 1 ? configuration.heads
                                : configuration.head_size;
      if (shape[axis] == 0 || shape.rank() != 4) refuse_port();
    }
  }
  return {port.name, Tensor::zeros(port.type.dtype, shape), positions};
}

std::vector<Cache> caches_of(const Graph& decoder, const Configuration& configuration,
                             const CompileOptions& options) {
  std::vector<Cache> caches;
  for (const Port& port : decoder.inputs()) {
    if (is_past(port.name) && !is_of_encoder(port.name))
      caches.push_back(cache_for(port, configuration));
  }
  // On the CPU, a loop carries floats in 32 bits, and a Cast before or after it would have to fetch
  // the caches from the workers. They still hold them in 16.
  const bool widens = !options.workers.empty() && options.device.kind == Device::Kind::cpu;
  for (Cache& cache : caches) {
    if (widens && (cache.carried == DType::float16 || cache.carried == DType::bfloat16))
      cache.carried = DType::float32;
  }
  if (caches.empty()) {
    refuse(ErrorCode::unsupported,
           "the decoder has no input such as \"past_key_values.0.key\"; export it with its past");
  }
  return caches;
}

bool takes_single_tokens(const Graph& decoder) {
  return std::ranges::any_of(decoder.inputs(), [](const Port& port) {
    return port.name.ends_with("input_ids") && port.type.shape && port.type.shape->rank() == 2 &&
           (*port.type.shape)[1] == 1;
  });
}

/// `dynamic` if the decoder does not declare it.
std::int64_t vocabulary_of(const Graph& decoder) {
  for (const Port& port : decoder.outputs()) {
    const Shape shape = port.type.shape.value_or(Shape());
    if (port.name == "logits" && shape.rank() > 0) return shape.back();
  }
  return dynamic;
}

/// How many tokens a step is timed after. Without any, attention would seem to cost nothing.
std::size_t typical_context(const Networks& networks, const Configuration& configuration) {
  constexpr std::size_t usual = 128;
  return networks.first_decoder != nullptr ? 0 : std::min(usual, configuration.context_length / 2);
}

/// Within what rounding to 16 bits can explain.
bool are_close(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  double size = 0;
  double gap = 0;
  const std::span<const float> others = b.values<float>();
  for (std::size_t index = 0; const double value : a.values<float>()) {
    size += value * value;
    gap += std::pow(value - others[index++], 2);
  }
  return gap <= 1e-4 * size;
}

Tensor row_of(std::span<const std::int64_t> ids) {
  return Tensor::of<std::int64_t>({1, std::ssize(ids)}, ids);
}

Tensor settings_of(const Step& step) {
  return step.sampling ? step.sampling->to_tensor() : Tensor::zeros(DType::float64, {0});
}

/// The end of a slice.
Tensor all_or_none(bool all) {
  return Tensor::of<std::int64_t>({1}, {all ? std::numeric_limits<std::int64_t>::max() : 0});
}

/// From the outputs of `ops::Sample`.
std::optional<TokenScores> choice_of(const Tensor& ids, const Tensor& log_probabilities) {
  if (ids.size() != log_probabilities.size())
    refuse(ErrorCode::internal, "a worker gave {} ids and {} scores", ids.size(),
           log_probabilities.size());
  std::optional<TokenScores> choice;
  for (std::size_t index = 0; const std::int64_t id : ids.values<std::int64_t>()) {
    const ScoredToken token{id, log_probabilities.values<float>()[index++]};
    choice ? choice->likeliest.push_back(token) : void(choice.emplace(token));
  }
  return choice;
}

/// The callback of each step. Its inputs are the driver and the logits, and then any ids and
/// values.
std::vector<Tensor> ask_driver(const std::vector<Value>& inputs, bool is_on_workers) {
  Logits given{inputs[1].tensor().values<float>()};
  if (is_on_workers) {
    given.choice = choice_of(inputs[2].tensor(), inputs[3].tensor());
  } else if (given.values.empty() && inputs.size() > 2) {
    given = {inputs[3].tensor().values<float>(), inputs[2].tensor().values<std::int64_t>()};
  }
  const Step next = std::any_cast<const Driver&>(inputs[0].object())(given);
  std::vector results{Tensor::scalar(!next.tokens.empty()), row_of(next.tokens)};
  if (is_on_workers) results.push_back(settings_of(next));
  return results;
}

/// Writes the graph. Its own inputs have a slash in their names, which an encoder's do not.
class LoopWriter {
 public:
  LoopWriter(const std::vector<Cache>& caches, const Configuration& configuration,
             const CompileOptions& options)
      : caches_(caches),
        configuration_(configuration),
        is_on_cpu_(options.device.kind == Device::Kind::cpu),
        is_on_workers_(!options.workers.empty()) {}

  Graph write(const Networks& networks) && {
    if (networks.encoder != nullptr) encode(*networks.encoder);
    Symbols states{graph_.constant(Tensor::scalar(true)), graph_.input("loop/tokens", tokens_type_),
                   graph_.input("loop/length", DType::int64, {})};
    for (const Cache& cache : caches_) {
      Shape shape = cache.empty.shape();
      if (cache.axis) shape[*cache.axis] = dynamic;
      states.push_back(graph_.input("loop/" + cache.name, cache.carried, shape));
    }
    if (is_on_workers_) {
      states.push_back(graph_.input("loop/history", tokens_type_));
      states.push_back(graph_.input("loop/settings", settings_type_));
    }
    if (networks.first_decoder != nullptr) states = step(*networks.first_decoder, states, true);
    // Each step needs the token of the one before. With a window of one, they all use one frame.
    const WhileOptions options{
        .max_iterations = std::numeric_limits<std::int64_t>::max(), .name = "decode", .window = 1};
    states = graph_
                 .while_loop(
                     states, [](const Symbols& now) { return now[goes_on]; },
                     [&](const Symbols& now) {
                       return LoopValues{.states = step(*networks.decoder, now, false)};
                     },
                     options)
                 .states;
    // An output here is a copy, so those that nobody wants are cut down to nothing.
    const Symbol kept_rows = graph_.input("loop/kept_rows", DType::int64, {1});
    for (std::size_t index = 0; index < caches_.size(); ++index) {
      const Symbol cache = states[first_cache + index];
      graph_.output(present_of(caches_[index].name),
                    is_on_workers_ ? cache : graph_.add(ops::Slice{}, cache, list({0}), kept_rows));
    }
    return std::move(graph_);
  }

 private:
  /// The loop's states: whether there is another step, its tokens, how many came before, and the
  /// caches. On workers, the tokens before and the settings for the next choice follow.
  enum State : std::uint8_t { goes_on, tokens, length, first_cache };

  Symbol number(std::int64_t value) { return graph_.constant(Tensor::scalar(value)); }
  Symbol list(const Ids& values) {
    return graph_.constant(Tensor::of<std::int64_t>({std::ssize(values)}, values));
  }
  Symbol shaped(Symbol values, const Ids& shape) {
    return graph_.add(ops::Reshape{}, values, list(shape));
  }
  Symbol ones(Symbol count) {
    return shaped(graph_.add(ops::Expand{}, number(1), shaped(count, {1})), {1, -1});
  }

  Symbol as(DType dtype, Symbol value) {
    return graph_.type(value).dtype == dtype ? value : graph_.add(ops::Cast{dtype}, value);
  }

  /// Returns its outputs by name.
  NamedSymbols call(const Graph& network, const std::function<Symbol(const Port&)>& argument_for) {
    std::vector<NamedSymbol> arguments;
    for (const Port& port : network.inputs()) {
      if (const Symbol argument = argument_for(port))
        arguments.push_back({port.name, as(port.type.dtype, argument)});
    }
    const Symbols results = graph_.call(network, arguments);
    NamedSymbols named;
    for (std::size_t index = 0; const Port& port : network.outputs())
      named[port.name] = results[index++];
    return named;
  }

  void encode(const Graph& encoder) {
    const Symbol ids =
        has_input(encoder, "input_ids") ? graph_.input("input_ids", tokens_type_) : Symbol();
    const Symbol mask = ids ? ones(graph_.add(ops::Size{}, ids)) : Symbol();
    encoded_ = call(encoder, [&](const Port& port) {
      if (ids && port.name == "input_ids") return ids;
      if (ids && port.name == "attention_mask") return mask;
      return port.has_default ? Symbol() : graph_.input(port.name, port.type);
    });
    const std::vector<Port> outputs = encoder.outputs();
    if (!outputs.empty()) encoded_.emplace("encoder_hidden_states", encoded_[outputs.front().name]);
    if (mask) encoded_["encoder_attention_mask"] = mask;
  }

  /// Null for an input that keeps its default.
  Symbol argument_for(const Port& port, const Symbols& states, Symbol total, bool is_first) {
    std::string_view name = port.name;
    if (const auto cache = std::ranges::find(caches_, name, &Cache::name); cache != caches_.end())
      return states[first_cache + (cache - caches_.begin())];
    if (const auto known = encoded_.find(is_past(name) ? present_of(name) : port.name);
        known != encoded_.end())
      return known->second;
    if (is_past(name) && is_first) return graph_.constant(cache_for(port, configuration_).empty);

    if (name.starts_with("decoder_")) name.remove_prefix(std::string_view("decoder_").size());
    const auto positions = [&] {
      return graph_.add(ops::Range{}, states[length], total, number(1));
    };
    if (name == "input_ids") return states[tokens];
    if (name == "attention_mask") return ones(total);
    if (name == "position_ids") return shaped(positions(), {1, -1});
    if (name == "cache_position") return positions();
    if (name == "use_cache_branch") return graph_.constant(Tensor::of<bool>({1}, {!is_first}));
    if (name == "num_logits_to_keep" || name == "logits_to_keep") return number(1);
    if (port.has_default) return {};
    refuse(ErrorCode::unsupported,
           "the generator has nothing to give to the decoder's input \"{}\", {}", port.name,
           to_string(port));
  }

  /// The driver's inputs: all logits or none, and the ids and values of the likeliest if none. It
  /// spares a GPU sending them all, and the host looking through them.
  Symbols scores_for_driver(Symbol logits, std::int64_t vocabulary) {
    if (is_on_cpu_ || vocabulary == dynamic) return {driver_, logits};
    const Symbol count = graph_.add(ops::Min{}, candidates_, list({vocabulary}));
    const Symbol kept = graph_.add(ops::Where{}, graph_.add(ops::Equal{}, count, number(0)),
                                   list({std::numeric_limits<std::int64_t>::max()}), list({0}));
    const Symbol ruled_out =
        graph_.constant(Tensor::scalar(-std::numeric_limits<float>::infinity()));
    const Symbol numbers =
        graph_.add(ops::Where{}, graph_.add(ops::IsNaN{}, logits), ruled_out, logits);
    const Symbols best = graph_.add_node(ops::TopK{}, {numbers, count}, {.outputs = 2});
    return {driver_, graph_.add(ops::Slice{}, logits, list({0}), kept, list({-1})), best[1],
            best[0]};
  }

  /// The same on workers: all logits or none, and the token that they have chosen.
  Symbols choice_for_driver(Symbol logits, Symbol history, Symbol settings) {
    const Symbols choice =
        graph_.add_node(ops::Sample{}, {logits, history, settings}, {.outputs = 2});
    return {driver_, graph_.add(ops::Slice{}, logits, list({0}), sent_logits_, list({-1})),
            choice[0], choice[1]};
  }

  Symbols step(const Graph& decoder, const Symbols& states, bool is_first) {
    const Symbol total = states[length] + graph_.add(ops::Size{}, states[tokens]);
    const NamedSymbols results = call(
        decoder, [&](const Port& port) { return argument_for(port, states, total, is_first); });
    const auto result = [&](const std::string& name) {
      const auto found = results.find(name);
      if (found == results.end())
        refuse(ErrorCode::unsupported, "the decoder has no output \"{}\"", name);
      return found->second;
    };
    for (const auto& [name, symbol] : results) {
      if (is_first && is_of_encoder(name)) encoded_[name] = symbol;
    }

    Symbol logits = result("logits");
    if (const auto shape = graph_.type(logits).shape; !shape || shape->rank() == 3)
      logits = graph_.add(ops::Gather{.axis = 1}, logits, number(-1));
    logits = as(DType::float32, logits);
    std::vector<Type> answers{{DType::boolean, Shape()}, tokens_type_};
    Symbol history;
    if (is_on_workers_) {
      answers.push_back(settings_type_);
      history = graph_.add(ops::Concat{.axis = 1}, states.end()[-2], states[tokens]);
    }
    const Symbols answer =
        graph_.callback([remote = is_on_workers_](
                            const std::vector<Value>& all) { return ask_driver(all, remote); },
                        is_on_workers_ ? choice_for_driver(logits, history, states.back())
                                       : scores_for_driver(logits, vocabulary_of(decoder)),
                        answers, "sample");
    Symbols next{answer[goes_on], answer[tokens], total};
    for (const Cache& cache : caches_)
      next.push_back(as(cache.carried, result(present_of(cache.name))));
    if (is_on_workers_) next.insert(next.end(), {history, answer.back()});
    return next;
  }

  const std::vector<Cache>& caches_;
  const Configuration& configuration_;
  const bool is_on_cpu_;
  const bool is_on_workers_;
  const Type settings_type_{DType::float64, Shape{dynamic}};
  const Type tokens_type_{DType::int64, Shape{1, dynamic}};
  Graph graph_{"generation"};
  const Symbol driver_ = graph_.input("loop/driver", {.kind = Value::Kind::object});
  const Symbol candidates_ = graph_.input("loop/candidates", DType::int64, {});
  const Symbol sent_logits_ = graph_.input("loop/sent_logits", DType::int64, {1});
  /// What the decoder may read of the encoder's work.
  NamedSymbols encoded_;
};

}  // namespace

DecodingLoop::DecodingLoop(const Runtime& runtime, const Networks& networks,
                           const Configuration& configuration, const CompileOptions& options)
    : caches_(caches_of(*networks.decoder, configuration, options)),
      is_on_workers_(!options.workers.empty()),
      model_(runtime.compile(LoopWriter(caches_, configuration, options).write(networks),
                             is_on_workers_
                                 ? for_workers(options, typical_context(networks, configuration))
                                 : options)),
      has_encoder_(networks.encoder != nullptr),
      takes_single_tokens_(networks.first_decoder == nullptr &&
                           takes_single_tokens(*networks.decoder)),
      resumes_(!has_encoder_ && networks.first_decoder == nullptr &&
               (takes_single_tokens_ || can_cut_prompts())) {}

CompileOptions DecodingLoop::for_workers(CompileOptions options, std::size_t context) const {
  options.outputs_stay_on_device = true;
  // Taking the tokens in again as a prompt is quicker than a replay, and needs no snapshots.
  options.restore_residents = false;
  DecoderState state{{}, context};
  for (const Cache& cache : caches_) {
    Shape shape = cache.empty.shape();
    if (cache.axis) shape[*cache.axis] = static_cast<std::int64_t>(context);
    state.caches.push_back(Tensor::zeros(cache.carried, shape));
  }
  for (auto& [name, value] : inputs_for({}, {.step = {{0}, Sampling()}, .state = state}))
    options.samples.set(name, std::move(value));
  return options;
}

std::size_t DecodingLoop::piece_for(std::size_t wanted) const {
  return takes_single_tokens_ ? 1 : resumes_ ? wanted : std::numeric_limits<std::size_t>::max();
}

bool DecodingLoop::can_cut_prompts() const try {
  const auto caches_after = [&](const Ids& first, Ids second) {
    const Driver driver = [&](const Logits& /*logits*/) { return Step{std::exchange(second, {})}; };
    return start(driver, {.step = {first}, .keeps_caches = true}, {}).wait();
  };
  const Outputs whole = caches_after({1, 4, 2, 5, 3}, {});
  const Outputs cut = caches_after({1, 4}, {2, 5, 3});
  return std::ranges::equal(whole, cut, [](const NamedValue& a, const NamedValue& b) {
    return are_close(a.value.tensor().cast(DType::float32), b.value.tensor().cast(DType::float32));
  });
} catch (const Error&) {
  return false;
}

Inputs DecodingLoop::inputs_for(Driver driver, Start start) const {
  Inputs inputs = std::move(start.encoder_inputs);
  inputs.add("loop/driver", Value::object_of(std::move(driver)));
  inputs.add("loop/candidates", Tensor::scalar(static_cast<std::int64_t>(start.candidates)));
  inputs.add("loop/sent_logits", all_or_none(start.needs_logits));
  inputs.add("loop/tokens", row_of(start.step.tokens));
  inputs.add("loop/length", Tensor::scalar(static_cast<std::int64_t>(start.state.length)));
  inputs.add("loop/kept_rows", all_or_none(start.keeps_caches));
  for (std::size_t index = 0; index < caches_.size(); ++index)
    inputs.add("loop/" + caches_[index].name,
               start.state.caches.empty() ? caches_[index].empty.cast(caches_[index].carried)
                                          : start.state.caches[index]);
  if (is_on_workers_) {
    inputs.add("loop/history", row_of(start.history));
    inputs.add("loop/settings", settings_of(start.step));
  }
  return inputs;
}

Pending DecodingLoop::start(Driver driver, Start start, const RequestOptions& options) const {
  return model_.submit(inputs_for(std::move(driver), std::move(start)), options);
}

DecoderState DecodingLoop::rewound(const DecoderState& state, std::size_t length) const {
  DecoderState earlier{state.caches, length};
  for (std::size_t index = 0; index < caches_.size(); ++index) {
    Tensor& cache = earlier.caches[index];
    if (const std::optional<std::size_t> axis = caches_[index].axis)
      cache = cache.narrow(*axis, 0, static_cast<std::int64_t>(length));
  }
  return earlier;
}

bool DecodingLoop::can_rewind() const {
  return std::ranges::all_of(caches_, [](const Cache& cache) { return cache.axis.has_value(); });
}

std::size_t DecodingLoop::bytes_for(std::size_t tokens) const {
  std::size_t bytes = 0;
  for (const Cache& cache : caches_) {
    Shape shape = cache.empty.shape();
    if (cache.axis) shape[*cache.axis] = static_cast<std::int64_t>(tokens);
    bytes += static_cast<std::size_t>(shape.element_count()) * bit_width(cache.empty.dtype()) / 8;
  }
  return bytes;
}

}  // namespace troupe::generation
