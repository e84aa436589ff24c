// The builder's `gradients`.

#include "graph/builder/builder.hpp"
#include "graph/gradients/differentiation.hpp"
#include "graph/ir/describe.hpp"
#include "support/fail.hpp"

namespace troupe {
namespace {

void require_floats(const Type& type, std::string_view what, std::size_t index) {
  require(is_floating(type.dtype) && type.kind != Value::Kind::sequence,
          "gradients: {} {} is {}, but only tensors of floats have gradients", what, index, type);
}

/// `given` has the dtype and the shape of `model`, and is checked for that when it runs too.
ir::Term shaped_like(ir::Term given, ir::Term model, std::string_view what, std::size_t index) {
  const Type& type = given.type();
  const Type& wanted = model.type();
  require(ir::is_of_type({type.dtype, type.shape}, {wanted.dtype, wanted.shape}),
          "gradients: {} {} is {}, but must be {}", what, index, type, wanted);
  return type.kind == Value::Kind::tensor ? given.reshaped_like(model) : given;
}

void require_count(std::size_t given, std::size_t count, std::string_view what,
                   std::string_view of) {
  require(given == 0 || given == count, "gradients: there are {} {} for {} {}", given, what, count,
          of);
}

}  // namespace

Symbols Graph::gradients(const Symbols& outputs, const Symbols& arguments,
                         const GradientOptions& options) {
  State& state = GraphAccess::state(*this);
  const ir::Edges results = state.reach_all(outputs, "gradients");
  const ir::Edges wanted = state.reach_all(arguments, "gradients");
  const ir::Edges seeds = state.reach_all(options.output_gradients, "gradients");
  require_count(seeds.size(), results.size(), "output gradients", "outputs");
  require_count(options.requests.size(), wanted.size(), "requests", "arguments");
  require_count(options.totals.size(), wanted.size(), "totals", "arguments");
  std::vector<WriteRequest> requests = options.requests;
  requests.resize(wanted.size(), WriteRequest::write);

  ir::Differentiation pass(state.innermost());
  ir::Pen& pen = pass.pen;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    require(requests[index] != WriteRequest::inplace,
            "gradients: only the runtime may choose inplace");
    if (requests[index] == WriteRequest::null) continue;
    require_floats(wanted[index]->type, "argument", index);
    pass.want(wanted[index]);
  }
  pass.spread();
  for (std::size_t index = 0; index < results.size(); ++index) {
    const ir::Term result = pen(results[index]);
    if (ir::is_unknown(result.type())) ir::refuse_unsupported(state.ir);
    require_floats(result.type(), "output", index);
    pass.add(results[index],
             seeds.empty() ? result.number(1).expanded(result.shape())
                           : shaped_like(pen(seeds[index]), result, "output gradient", index));
  }
  pass.run();

  Symbols gradients(wanted.size());
  ir::Edges kept;
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (requests[index] == WriteRequest::null) continue;
    const ir::Term argument = pen(wanted[index]);
    ir::Term gradient = pass.gradient_of(identity_of(wanted[index]));
    if (requests[index] == WriteRequest::add) {
      const Symbol given = options.totals.empty() ? Symbol() : options.totals[index];
      require(static_cast<bool>(given), "gradients: argument {} has no total to add to", index);
      const ir::Term total =
          shaped_like(pen(state.reach(given, "gradients")), argument, "total", index);
      gradient = gradient ? total + gradient : total;
    }
    kept.push_back((gradient ? gradient : argument.zeros()).edge());
    gradients[index] = state.symbols({kept.back()}).front();
  }
  pass.keep(kept);
  return gradients;
}

}  // namespace troupe
