#include "graph/ops/mxnet/operators.hpp"

#include "graph/ir/key.hpp"

namespace troupe::mxnet {
namespace {

constexpr std::string_view name_prefix = "mxnet.";

/// The struct of one of these operators.
struct Operation {
  const Translation* translation;
  Attributes attributes;
};

struct Catalogue {
  Catalogue() {
    for (const auto family :
         {detection_operators, elementwise_operators, image_operators, indexing_operators,
          layer_operators, recurrent_operators, reduction_operators, shaping_operators})
      std::ranges::move(family(), std::back_inserter(all));
    for (const Translation& each : all) {
      for (const std::string_view name : words_of(each.names)) by_name[name] = &each;
      full_names[&each] = fmt::format("{}{}", name_prefix, words_of(each.names).front());
    }
  }

  Translations all;
  std::map<std::string_view, const Translation*> by_name;
  std::map<const Translation*, std::string> full_names;
};

const Catalogue& catalogue() {
  // Never destroyed, because a runtime that is a static object may outlive it.
  static const Catalogue& one = *new Catalogue;
  return one;
}

/// It sees `x` as five axes: those before, between and after the two, and the two themselves.
Term swapped_at_any_rank(Term x, std::int64_t first, std::int64_t second) {
  const Term dims = x.shape();
  const Term axes = dims.length(0).counted().picked(0, x.integers({first, second}));
  const Term low = emit(ops::ReduceMin{false}, {axes});
  const Term high = emit(ops::ReduceMax{false}, {axes});
  const Terms parts{dims.sliced(0, 0, low), dims.sliced(0, low, low + 1),
                    dims.sliced(0, low + 1, high),
                    dims.sliced(0, emit(ops::Max{}, {high, low + 1}), high + 1),
                    dims.sliced(0, high + 1, ir::to_the_end)};
  std::vector<ir::Quantity> sizes;
  for (const Term part : parts) sizes.emplace_back(emit(ops::ReduceProd{}, {part}));
  return x.shaped(sizes)
      .transposed({0, 3, 2, 1, 4})
      .shaped({parts[0], parts[3], parts[2], parts[1], parts[4]});
}

}  // namespace

const Translation* find_translation(std::string_view name) {
  if (name.starts_with(name_prefix)) name.remove_prefix(name_prefix.size());
  const auto found = catalogue().by_name.find(name);
  return found != catalogue().by_name.end() ? found->second : nullptr;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [translation, name] : catalogue().full_names) names.push_back(name);
  return names;
}

ir::Operand operand_named(std::string_view name) {
  using enum ir::Operand::Arity;
  const ir::Operand::Arity arity = name.ends_with("...") ? variadic
                                   : name.ends_with('?') ? optional
                                                         : required;
  return {name.substr(0, name.find_first_of(".?")), dtypes::accelerated, arity};
}

ir::Op make_op(const Translation& translation, Parameters parameters) {
  Operation operation{&translation, {translation.attributes, std::move(parameters)}};
  const auto def = std::make_shared<ir::OpDef>(
      ir::OpDef{catalogue().full_names.at(&translation), "", Operation{}, nullptr});
  std::vector<std::string_view> inputs = words_of(translation.inputs);
  if (translation.input_count != nullptr)
    inputs.resize(translation.input_count(operation.attributes));
  for (const std::string_view input : inputs) def->inputs.push_back(operand_named(input));
  const std::size_t outputs =
      translation.output_count != nullptr ? translation.output_count(operation.attributes) : 1;
  def->outputs.resize(outputs, operand_named("output"));
  def->traits.is_not_onnx = true;
  def->definition = [](const ir::Expansion& node) {
    const auto& own = node.op<Operation>();
    return own.translation->define({own.attributes, node});
  };
  def->identify = [](const ir::Op& op, ir::Key& key) {
    key.add(op.as<Operation>().translation);
    for (const auto& [name, value] : op.as<Operation>().attributes.all()) key.add(value);
  };
  return {def, std::move(operation)};
}

Term at_least_a_vector(Term x) {
  if (x.type().shape) return x.rank() > 0 ? x : x.reshaped({1});
  const Term rank = emit(ops::Size{}, {x.shape()});
  return x.shaped({x.list({x.shape(), 1}).sliced(0, 0, emit(ops::Max{}, {rank, rank.number(1)}))});
}

Term with_axes_swapped(Term x, std::int64_t first, std::int64_t second) {
  if (first == second) return x;
  if (!x.type().shape) return swapped_at_any_rank(x, first, second);
  Integers order = ir::axes_in_order(x.rank());
  std::swap(order[ir::checked_axis(first, order.size())],
            order[ir::checked_axis(second, order.size())]);
  return std::ranges::is_sorted(order) ? x : x.transposed(order);
}

Term as_positions(Term indices, Term length, std::string_view mode) {
  require(mode == "clip" || mode == "wrap" || mode == "raise",
          "mode is {}; expected clip, wrap or raise", in_quotes(mode));
  const Term whole = indices.as(DType::int64);
  return mode == "clip"   ? whole.clipped(0, length - 1)
         : mode == "wrap" ? emit(ops::Mod{}, {whole, length})
                          : whole;
}

}  // namespace troupe::mxnet
