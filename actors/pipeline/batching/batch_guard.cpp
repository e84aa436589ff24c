#include "actors/pipeline/batching/batch_guard.hpp"

#include <algorithm>

#include "actors/model/loaded_model.hpp"
#include "actors/pipeline/batching/evidence.hpp"
#include "graph/batching/item_scales.hpp"
#include "graph/batching/item_tracer.hpp"
#include "graph/builder/builder.hpp"
#include "graph/passes/passes.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// A guard that has learnt this much of one kind starts again.
constexpr std::size_t most_remembered = 1 << 14;
/// How many batches must agree before items of a profile go unchecked.
constexpr int enough_agreements = 4;
constexpr std::string_view singly = "runs its items singly";

template <class Container>
Container& with_room(Container& remembered) {
  if (remembered.size() >= most_remembered) remembered.clear();
  return remembered;
}

const ir::Graph& graph_in(const Model& model) {
  return GraphAccess::ir(RuntimeAccess::loaded(model)->written);
}

/// The tracer knows the operators that composite ones are made of.
std::shared_ptr<const ir::Graph> spelt_out(const Model& model) {
  auto graph = std::make_shared<ir::Graph>(graph_in(model).copy());
  ir::expand_composites(*graph);
  return graph;
}

Model model_for_batches(const std::string& stage, const Model& model, const Batcher& batcher) try {
  const LoadedModel& loaded = *RuntimeAccess::loaded(model);
  const std::optional<std::size_t> input = batcher.counted_input();
  if (!input || loaded.line) return model;
  std::optional<ir::Graph> scaled =
      ir::with_item_scales(graph_in(model), *input, batcher.input_axis(*input));
  return scaled ? compile_on(loaded.runtime, GraphAccess::wrap(std::move(*scaled)), loaded.options)
                : model;
} catch (const Error& error) {
  warn(fmt::format("stage {} cannot give each item a scale: {}", in_quotes(stage), error.what()));
  return model;
}

ir::Pairing shared_input(const Value& value) {
  const ir::Fact fact{Type::of(value),
                      value.is_tensor() && is_on_host(value.tensor()) ? value.tensor() : Tensor()};
  return {fact, fact};
}

ir::Pairing omitted_input(const ir::Terminal& input) {
  if (!input.fallback) return {};
  const ir::Fact fact{{input.fallback->dtype(), input.fallback->shape()},
                      input.fallback->resident()};
  return {fact, fact};
}

ir::Pairing stacked_input(const Type& item, std::size_t axis, std::int64_t count) {
  Shape shape = item.shape.value_or(Shape());
  shape[axis] = count;
  return {{item}, {{item.dtype, shape}}, ir::Stacking{axis}};
}

/// Why an output cannot be split along `axis`, or nothing.
std::optional<std::string> why_unsplit(const ir::Pairing& output, const Port& port,
                                       std::size_t axis) {
  if (output.obstacle) return to_string(*output.obstacle);
  if (!output.stacking) return fmt::format("output {} has no batch axis", in_quotes(port.name));
  const auto [found, run] = *output.stacking;
  if (found != axis) {
    return fmt::format("output {} has its items along axis {}, but its batching says {}",
                       in_quotes(port.name), found, axis);
  }
  if (run == ir::Stacking::any_run || run == output.alone.type.shape.value_or(Shape())[axis]) {
    return std::nullopt;
  }
  return fmt::format("output {} interleaves the items", in_quotes(port.name));
}

}  // namespace

BatchGuard::BatchGuard(std::string stage, const Model& model, const Batcher& batcher,
                       Inputs constants)
    : stage_(std::move(stage)),
      model_(model),
      batcher_(batcher),
      constants_(std::move(constants)),
      batch_model_(model_for_batches(stage_, model, batcher)),
      traced_(spelt_out(batch_model_)),
      has_real_outputs_(std::ranges::any_of(
          model.outputs(), [](const Port& port) { return is_floating(port.type.dtype); })) {
  if (!batcher.has_padding()) return;
  if (&graph_in(batch_model_) != &graph_in(model)) {
    stop_padding("the filler would count in the range of a dynamic quantiser");
  } else if (!has_real_outputs_) {
    stop_padding("its model has no floating-point output by which to check the padding");
  }
}

bool BatchGuard::has_refused(std::size_t group) const {
  const std::scoped_lock lock(mutex_);
  return has_refused_all_ || refused_groups_.contains(group);
}

std::optional<BatchGuard::Checks> BatchGuard::admit(std::span<const Arguments> items,
                                                    const kernels::Context& context) {
  // What watches the stage's model would not see another run in its place.
  const std::shared_ptr<LoadedModel>& loaded = RuntimeAccess::loaded(model_);
  if (loaded != RuntimeAccess::loaded(batch_model_) && loaded->watchers.snapshot()) {
    explain(singly, "its model quantises dynamically and is being watched");
    return std::nullopt;
  }
  const bool is_padded = batcher_.needs_padding(items);
  if (has_refused_all_ || (is_padded && !pads_)) return std::nullopt;

  const std::vector<Type> types = batcher_.padded_types(items);
  const Verdict verdict = verdict_on(types, std::ssize(items), context);
  if (verdict == Verdict::proven && !is_padded) return Checks();
  if (verdict != Verdict::refused) return checks_for(items, types, verdict == Verdict::assumed);
  if (!is_padded) {
    const std::scoped_lock lock(mutex_);
    with_room(refused_groups_).insert(batcher_.group_of(items.front()));
    has_refused_any_ = true;
  }
  return std::nullopt;
}

BatchGuard::Verdict BatchGuard::verdict_on(const std::vector<Type>& types, std::int64_t count,
                                           const kernels::Context& context) {
  std::vector<std::int64_t> key{count};
  for (const Type& type : types) {
    key.push_back(-1 - static_cast<std::int64_t>(type.dtype));
    if (type.shape) key.insert(key.end(), type.shape->begin(), type.shape->end());
  }
  std::unique_lock lock(mutex_);
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  lock.unlock();
  const Verdict verdict = judge(types, count, context);
  lock.lock();
  return with_room(verdicts_)[key] = verdict;
}

BatchGuard::Verdict BatchGuard::judge(const std::vector<Type>& types, std::int64_t count,
                                      const kernels::Context& context) {
  const auto refuse = [&](std::string_view reason) {
    explain(singly, reason);
    return Verdict::refused;
  };
  const ir::Graph& graph = *traced_;
  ir::Pairings inputs;
  for (std::size_t index = 0; const ir::Terminal& input : graph.inputs) {
    const std::string& name = input.port.name;
    inputs.push_back(constants_.contains(name) ? shared_input(constants_.value(name))
                     : types[index].shape
                         ? stacked_input(types[index], batcher_.input_axis(index), count)
                         : omitted_input(input));
    ++index;
  }
  const ir::Evaluator evaluate = [&](const ir::Op& op, const std::vector<Tensor>& operands,
                                     std::size_t outputs) {
    return kernels::cpu::evaluate(context, op, operands, outputs);
  };
  ir::ItemTracer tracer(count, evaluate);
  const ir::Pairings outputs = tracer.walk(graph, std::move(inputs));

  if (tracer.effect) return refuse(to_string(*tracer.effect));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const auto reason =
        why_unsplit(outputs[index], graph.outputs[index].port, batcher_.output_axis(index));
    if (reason) return refuse(*reason);
  }
  if (!tracer.is_assumed) return Verdict::proven;
  return has_real_outputs_
             ? Verdict::assumed
             : refuse(
                   "its model has no floating-point output by which to check its custom operators");
}

BatchGuard::Checks BatchGuard::checks_for(std::span<const Arguments> items,
                                          const std::vector<Type>& types, bool is_assumed) const {
  const std::vector<std::size_t> profiles = profiles_of(items, types, is_assumed);
  // Nothing shows when items that are all the same get mixed.
  const bool is_evidence = !is_assumed || !are_all_equal(items);
  Checks checks;
  const std::scoped_lock lock(mutex_);
  for (std::size_t row = 0; row < items.size(); ++row) {
    const auto known = agreements_.find(profiles[row]);
    if (known != agreements_.end() && known->second >= enough_agreements) continue;
    if (is_evidence && std::ranges::count(checks, profiles[row], &Check::profile) == 0) {
      checks.push_back({row, profiles[row]});
    } else if (is_assumed) {
      checks.push_back({row, std::nullopt});
    }
  }
  return checks;
}

bool BatchGuard::agrees(std::span<const Arguments> items, const Check& check,
                        std::span<const Value> batched, const Outputs& alone) {
  const Precision precision = RuntimeAccess::loaded(model_)->options.precision;
  for (std::size_t index = 0; const auto& [name, value] : alone) {
    if (differs_by_rounding(batched[index++].tensor(), value.tensor(), precision)) continue;
    if (batcher_.needs_padding(items)) {
      stop_padding(fmt::format("padding changes output {}", in_quotes(name)));
    } else {
      has_refused_any_ = has_refused_all_ = true;
      explain(singly,
              fmt::format("a custom operator changes output {} in a batch", in_quotes(name)));
    }
    return false;
  }
  if (check.profile) {
    const std::scoped_lock lock(mutex_);
    ++with_room(agreements_)[*check.profile];
  }
  return true;
}

void BatchGuard::stop_padding(std::string_view reason) {
  pads_ = false;
  explain("batches only items of equal length", reason);
}

void BatchGuard::explain(std::string_view decision, std::string_view reason) {
  const std::string text = fmt::format("stage {} {}: {}", in_quotes(stage_), decision, reason);
  std::unique_lock lock(mutex_);
  const bool is_new = explained_.insert(text).second;
  lock.unlock();
  if (is_new) warn(text);
}

}  // namespace troupe::actors
