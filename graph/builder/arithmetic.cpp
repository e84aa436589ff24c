// Arithmetic on symbols.

#include <cmath>

#include "graph/builder/builder.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"
#include "troupe/ops/elementwise.hpp"

namespace troupe {
namespace {

/// Null if the dtype cannot hold the number.
Tensor scalar_in(DType dtype, long double number) {
  const auto wanted = static_cast<double>(number);
  if (dtypes::floats.contains(dtype)) {
    const Tensor rounded = Tensor::scalar(wanted).cast(dtype);
    const double held = to_doubles(rounded).front();
    const bool is_lost = std::isinf(held) != std::isinf(number) || (held == 0) != (number == 0);
    return is_lost ? Tensor() : rounded;
  }
  const bool is_whole = number == std::trunc(number) && number >= -0x1p63L && number < 0x1p64L;
  if (!dtypes::integers.contains(dtype) || !is_whole) return {};
  const Tensor wrapped = number < 0
                             ? Tensor::scalar(static_cast<std::int64_t>(number)).cast(dtype)
                             : Tensor::scalar(static_cast<std::uint64_t>(number)).cast(dtype);
  return to_doubles(wrapped).front() == wanted ? wrapped : Tensor();
}

Symbol add_arithmetic(std::any attributes, std::initializer_list<Symbol::Operand> operands) {
  ir::Op op(std::move(attributes));
  const std::string_view reader = op.def().name;
  Symbol leader;
  for (const auto& [symbol, number] : operands) {
    require(symbol || number, "{}: the symbol is null", reader);
    if (!leader) leader = symbol;
  }
  GraphAccess::State& state = GraphAccess::state(leader);
  const Type type = state.reach(leader, reader)->type;
  // A graph with an operator that Troupe lacks never runs, so after that any number will do.
  const DType dtype = ir::is_unknown(type) ? DType::float64 : type.dtype;
  ir::Edges inputs;
  for (const auto& [symbol, number] : operands) {
    const Tensor scalar = number ? scalar_in(dtype, *number) : Tensor();
    if (number && !scalar) {
      fail(ErrorCode::invalid_argument,
           "{}: the number {} takes the symbol's dtype, {}, which cannot hold it; Cast the symbol "
           "first",
           reader, static_cast<double>(*number), dtype);
    }
    inputs.push_back(scalar ? state.innermost().add_constant(scalar) : state.reach(symbol, reader));
  }
  return state.add(std::move(op), {}, std::move(inputs), 1).front();
}

}  // namespace

Symbol operator+(const Symbol::Operand& a, const Symbol::Operand& b) {
  return add_arithmetic(ops::Add{}, {a, b});
}
Symbol operator-(const Symbol::Operand& a, const Symbol::Operand& b) {
  return add_arithmetic(ops::Sub{}, {a, b});
}
Symbol operator*(const Symbol::Operand& a, const Symbol::Operand& b) {
  return add_arithmetic(ops::Mul{}, {a, b});
}
Symbol operator/(const Symbol::Operand& a, const Symbol::Operand& b) {
  return add_arithmetic(ops::Div{}, {a, b});
}
Symbol Symbol::operator-() const { return add_arithmetic(ops::Neg{}, {*this}); }

}  // namespace troupe
