#include "graph/training/variables.hpp"

#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"

namespace troupe::ir {

void commit(std::span<Tensor> variables, std::span<const Value> values) {
  for (std::size_t index = 0; index < variables.size(); ++index) {
    Tensor& variable = variables[index];
    const Type type = Type::of(values[index]);
    const bool is_rows = type.kind == Value::Kind::row_sparse;
    require((is_rows || values[index].is_tensor()) &&
                Type{type.dtype, type.shape} == Type::of(variable),
            "a variable of {} cannot become {}", Type::of(variable), type);
    // This makes it ours alone, if it is not already.
    if (is_rows) variable.edit_bytes();
  }
  for (std::size_t index = 0; index < variables.size(); ++index) {
    const Value& value = values[index];
    if (value.is_tensor()) {
      variables[index] = value.tensor();
    } else {
      write_rows(value.sparse(), variables[index]);
    }
  }
}

}  // namespace troupe::ir
