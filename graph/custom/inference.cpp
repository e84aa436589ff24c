#include "graph/custom/inference.hpp"

#include <algorithm>

#include "graph/ir/dims.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

/// Thrown through a rule that reads what is not known yet.
struct NotKnownYet {};

void require_operand(const std::vector<std::string>& names, std::size_t index) {
  require(index < names.size(), "its inference asks for operand {} of {}", index, names.size());
}

/// For a dtype or a storage.
template <class T>
void merge(std::optional<T>& known, T value, const std::string& name) {
  if constexpr (std::is_same_v<T, DType>)
    require(dtypes::all.contains(value), "its inference gives {} no dtype", in_quotes(name));
  require(!known || known == value, "{} is {}, but must be {}", in_quotes(name),
          known.value_or(value), value);
  known = value;
}

void merge(std::optional<Shape>& known, const Shape& value, const std::string& name) {
  Shape merged = value;
  // Arithmetic on a dynamic dimension gives other negative numbers.
  for (std::size_t axis = 0; axis < merged.rank(); ++axis) {
    merged[axis] = std::max(merged[axis], dynamic);
  }
  if (known) {
    require(ir::can_agree(*known, merged), "{} has the shape {}, but needs {}", in_quotes(name),
            *known, merged);
    for (std::size_t axis = 0; axis < merged.rank(); ++axis) {
      merged[axis] = std::max(merged[axis], (*known)[axis]);
    }
  }
  known = merged;
}

std::optional<DType> known_dtype(const Type& type) {
  return type.dtype != DType::undefined ? std::optional(type.dtype) : std::nullopt;
}

std::optional<Shape> known_shape(const Type& type) { return type.shape; }

template <class T>
void copy_first(const Inferred<T>& source, Inferred<T>& target) {
  for (std::size_t index = 0; index < target.size() && source.size() > 0; ++index) {
    if (!target.knows(index)) target.set(index, source[0]);
  }
}

void default_dtypes(InferredDTypes& dtypes) {
  for (Inferred<DType>* const list : {&dtypes.arguments, &dtypes.outputs, &dtypes.states}) {
    copy_first(dtypes.arguments, *list);
  }
}

void default_shapes(InferredShapes& shapes) { copy_first(shapes.arguments, shapes.outputs); }

template <class T>
void run_rule(const std::function<void(InferredOperands<T>&)>& rule,
              InferredOperands<T>& operands) {
  try {
    rule(operands);
  } catch (const NotKnownYet&) {  // NOLINT(bugprone-empty-catch): what it has set so far holds.
  } catch (...) {
    throw application_error();
  }
}

/// Has `rule` work on one member of each of the types.
template <class T, class Member>
void apply(const CustomProperties& properties,
           const std::function<void(InferredOperands<T>&)>& rule,
           std::optional<T> (*known)(const Type&), Member Type::* member, ir::CustomTypes& types) {
  const std::span<Type> arguments = std::span(types.inputs).first(properties.arguments.size());
  const std::span<Type> states = std::span(types.inputs).subspan(arguments.size());
  const auto gather = [&](const std::vector<std::string>& names, std::span<const Type> list) {
    std::vector<std::optional<T>> values(list.size());
    std::ranges::transform(list, values.begin(), known);
    return Inferred<T>(names, std::move(values));
  };
  InferredOperands<T> operands{gather(properties.arguments, arguments),
                               gather(properties.outputs, types.outputs),
                               gather(properties.auxiliary_states, states)};
  run_rule(rule, operands);
  const auto scatter = [&](const Inferred<T>& values, std::span<Type> list) {
    for (std::size_t index = 0; index < list.size(); ++index) {
      if (values.knows(index)) list[index].*member = values[index];
    }
  };
  scatter(operands.arguments, arguments);
  scatter(operands.outputs, types.outputs);
  scatter(operands.states, states);
}

void apply_storage(const CustomProperties& properties, ir::CustomTypes& types) {
  std::vector<std::optional<Storage>> arguments(properties.arguments.size());
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    arguments[index] = storage_of(types.inputs[index].kind);
  }
  using Known = std::vector<std::optional<Storage>>;
  InferredStorage storage{
      {properties.arguments, std::move(arguments)},
      {properties.outputs, Known(types.outputs.size())},
      {properties.auxiliary_states, Known(properties.auxiliary_states.size(), Storage::dense)}};
  run_rule(properties.infer_storage, storage);
  for (std::size_t index = 0; index < types.outputs.size(); ++index) {
    if (storage.outputs.knows(index)) types.outputs[index].kind = kind_of(storage.outputs[index]);
  }
}

}  // namespace

template <class T>
bool Inferred<T>::knows(std::size_t index) const {
  require_operand(*names_, index);
  return known_[index].has_value();
}

template <class T>
const T& Inferred<T>::operator[](std::size_t index) const {
  require_operand(*names_, index);
  const std::optional<T>& value = known_[index];
  // NOLINTNEXTLINE(bugprone-std-exception-baseclass): a rule's own handlers must let it through.
  if (!value) throw NotKnownYet();
  return *value;
}

template <class T>
void Inferred<T>::set(std::size_t index, const T& value) {
  require_operand(*names_, index);
  merge(known_[index], value, (*names_)[index]);
}

template class Inferred<DType>;
template class Inferred<Shape>;
template class Inferred<Storage>;

namespace ir {

CustomTypes infer_custom(const CustomDefinition& definition, std::span<const Type> inputs) {
  const CustomProperties& properties = definition.properties;
  CustomTypes types{{inputs.begin(), inputs.end()}, std::vector<Type>(properties.outputs.size())};
  if (properties.infer_dtypes) {
    apply(properties, properties.infer_dtypes, known_dtype, &Type::dtype, types);
  }
  apply<DType>(properties, default_dtypes, known_dtype, &Type::dtype, types);
  apply<Shape>(properties, properties.infer_shapes ? properties.infer_shapes : default_shapes,
               known_shape, &Type::shape, types);
  if (properties.infer_storage) apply_storage(properties, types);
  return types;
}

}  // namespace ir
}  // namespace troupe
