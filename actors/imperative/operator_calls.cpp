// The builder by name, ending in an imperative call.

#include "actors/imperative/call.hpp"
#include "actors/imperative/cell.hpp"
#include "graph/builder/operator.hpp"

namespace troupe {

actors::PreparedCall actors::prepare_call(const Operator& builder) {
  auto [op, given] = OperatorAccess::resolve(builder);
  const std::string_view name = op.def().name;
  const Array* home = nullptr;
  for (const ResolvedOperator::Input& input : given) {
    require(!std::holds_alternative<Symbol>(input),
            "{} is given a symbol, but an imperative call takes arrays", name);
    if (home == nullptr) home = std::get_if<Array>(&input);
  }
  if (home == nullptr) home = &OperatorAccess::place(builder);

  Arrays inputs(given.size());
  for (std::size_t index = 0; index < given.size(); ++index) {
    if (const auto* const array = std::get_if<Array>(&given[index])) inputs[index] = *array;
    const auto* const tensor = std::get_if<Tensor>(&given[index]);
    if (tensor == nullptr) continue;
    require(static_cast<bool>(*home),
            "{} is given no array, so Operator::on must say where it runs", name);
    const Array::Cell& cell = ArrayAccess::cell(*home);
    const bool stays =
        index >= op.def().first_setting || !dtypes::accelerated.contains(tensor->dtype());
    inputs[index] = make_array(cell.runtime, *tensor, stays && index > 0 ? Device() : cell.device);
  }
  return {std::move(op), std::move(inputs)};
}

Operator& Operator::on(const Runtime& runtime, Device device) {
  place_ = runtime.array(Tensor::zeros(DType::float32, {0}), device);
  return *this;
}

Arrays Operator::invoke() const {
  Arrays outputs;
  invoke(outputs);
  return outputs;
}

void Operator::invoke(const Array& output) const {
  require(static_cast<bool>(output), "{}: the array for its output is null", name_);
  Arrays outputs{output};
  invoke(outputs);
}

void Operator::invoke(Arrays& outputs) const {
  const auto [op, inputs] = actors::prepare_call(*this);
  outputs = actors::perform(op, inputs, outputs, options_.outputs, {}, &place_);
}

}  // namespace troupe
