#pragma once

#include <variant>
#include <vector>

#include "graph/ir/op_def.hpp"
#include "troupe/operator.hpp"

namespace troupe {

namespace mxnet {
struct Translation;
}

/// What an `Operator` has been told, checked against the declaration.
struct ResolvedOperator {
  /// `monostate` for one that is left out.
  using Input = std::variant<std::monostate, Symbol, Array, Tensor>;

  ir::Op op;
  /// In the declared order. There may be fewer than it declares.
  std::vector<Input> inputs;
};

struct OperatorAccess {
  static ResolvedOperator resolve(const Operator& builder);
  static const Array& place(const Operator& builder) { return builder.place_; }

  using Setting = Operator::Setting;
  using Binding = Operator::Binding;
};

namespace ir {

/// The operator of a struct from `troupe::ops`, with a custom one looked up.
Op public_op(std::any op, Engine engine = Engine::any);

/// Null unless the name means one of MXNet's operators, which come last.
const mxnet::Translation* translation_for(std::string_view name);

/// The names that an `Operator` accepts, sorted.
std::vector<std::string> operator_names();
/// Throws unless it accepts this one.
void check_operator_name(std::string_view name);

}  // namespace ir
}  // namespace troupe
