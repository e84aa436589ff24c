#include <numbers>

#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

using Unary = std::function<Term(Term)>;
using Binary = std::function<Term(Term, Term)>;
constexpr auto keeps_rank = Translation::Rank::as_output;

Unary one_node(std::any op) {
  return [op = std::move(op)](Term x) { return emit(op, {x}); };
}

/// A comparison gives ones and zeros in the dtype of its inputs.
Binary pairing(std::any op) {
  return [op = std::move(op)](Term a, Term b) { return emit(op, {a, b}).as(a.dtype()); };
}

Binary on_truths(std::any op) {
  return [op = std::move(op)](Term a, Term b) {
    return emit(op, {a.as(DType::boolean), b.as(DType::boolean)}).as(a.dtype());
  };
}

Term magnitude_of(Term x) { return emit(ops::Abs{}, {x}); }
Term signed_like(Term x, Term magnitude) { return where(x < 0, -magnitude, magnitude); }
Term logarithm(Term x) { return emit(ops::Log{}, {x}); }
Term floor_of(Term x) { return emit(ops::Floor{}, {x}); }
Term cube_root(Term x) {
  return signed_like(x, emit(ops::Pow{}, {magnitude_of(x), x.number(1.0 / 3)}));
}

/// Dividing by what was really added to 1 makes up for the rounding of that sum.
Term log1p_of(Term x) {
  const Term added = (x + 1) - 1;
  const Term is_lost = equals(added, 0);
  return where(is_lost, x, logarithm(x + 1) * (x / where(is_lost, 1, added)));
}

/// It has the sign of the divisor, and is 0 if that is.
Term remainder_of(Term a, Term b) {
  const Term is_zero = equals(b, 0);
  const Term divisor = where(is_zero, 1, b);
  const Term rest = emit(ops::Mod{true}, {a, divisor});
  return where(is_zero, 0,
               where(emit(ops::Sign{}, {rest}) * emit(ops::Sign{}, {b}) < 0, rest + b, rest));
}

void add_functions(Translations& all) {
  using namespace ops;  // NOLINT(google-build-using-namespace): it names nearly all of them.
  using std::numbers::pi;
  for (const auto& [names, function] : std::initializer_list<std::pair<std::string_view, Unary>>{
           {"abs _npi_absolute", one_node(Abs{})},
           {"arccos", one_node(Acos{})},
           {"arccosh", one_node(Acosh{})},
           {"arcsin", one_node(Asin{})},
           {"arcsinh", one_node(Asinh{})},
           {"arctan", one_node(Atan{})},
           {"arctanh", one_node(Atanh{})},
           {"BlockGrad stop_gradient", one_node(StopGradient{})},
           {"cbrt", cube_root},
           {"ceil", one_node(Ceil{})},
           {"_copy identity make_loss _npi_copy", one_node(Identity{})},
           {"cos", one_node(Cos{})},
           {"cosh", one_node(Cosh{})},
           {"degrees", [](Term x) { return x * (180 / pi); }},
           {"erf", one_node(Erf{})},
           {"exp _npi_exp", one_node(Exp{})},
           {"expm1", [](Term x) { return emit(Tanh{}, {x / 2}) * (emit(Exp{}, {x}) + 1); }},
           {"floor", floor_of},
           {"log _npi_log", logarithm},
           {"log10", [](Term x) { return logarithm(x) / std::numbers::ln10; }},
           {"log1p", log1p_of},
           {"log2", [](Term x) { return logarithm(x) / std::numbers::ln2; }},
           {"logical_not", [](Term x) { return equals(x, 0).as(x.dtype()); }},
           {"negative _npi_negative", one_node(Neg{})},
           {"ones_like", [](Term x) { return x.number(1).expanded(x.shape()); }},
           {"radians", [](Term x) { return x * (pi / 180); }},
           {"rcbrt", [](Term x) { return 1 / cube_root(x); }},
           {"reciprocal", one_node(Reciprocal{})},
           {"relu _npx_relu", one_node(Relu{})},
           {"rint",
            [](Term x) { return where(x - floor_of(x) > 0.5, floor_of(x) + 1, floor_of(x)); }},
           {"round",
            [](Term x) {
              const Term size = magnitude_of(x);
              return signed_like(
                  x, where(size - floor_of(size) < 0.5, floor_of(size), floor_of(size) + 1));
            }},
           {"rsqrt", [](Term x) { return 1 / square_root(x); }},
           {"sigmoid _npx_sigmoid", one_node(Sigmoid{})},
           {"sign", one_node(Sign{})},
           {"sin", one_node(Sin{})},
           {"sinh", one_node(Sinh{})},
           {"softsign", one_node(Softsign{})},
           {"sqrt _npi_sqrt", one_node(Sqrt{})},
           {"square _npi_square", [](Term x) { return x * x; }},
           {"tan", one_node(Tan{})},
           {"tanh _npi_tanh", one_node(Tanh{})},
           {"trunc fix", [](Term x) { return signed_like(x, floor_of(magnitude_of(x))); }},
           {"zeros_like", [](Term x) { return x.zeros(); }},
       }) {
    all.push_back({names, "data", "",
                   [function](const Node& node) { return Terms{function(node[0])}; }, keeps_rank});
  }
}

struct Pairing {
  std::string_view of_tensors;
  std::string_view with_scalar;
  std::string_view with_scalar_first;
  Binary function;
};

// Those that need equal shapes broadcast here too, so that a start state need not know its batch.
void add_pairings(Translations& all) {
  using namespace ops;  // NOLINT(google-build-using-namespace)
  for (const Pairing& each : std::initializer_list<Pairing>{
           {"elemwise_add _Plus _plus _add _grad_add broadcast_add broadcast_plus _npi_add",
            "_plus_scalar _PlusScalar _npi_add_scalar", "", pairing(Add{})},
           {"elemwise_sub _Minus _minus _sub broadcast_sub broadcast_minus _npi_subtract",
            "_minus_scalar _MinusScalar _npi_subtract_scalar",
            "_rminus_scalar _RMinusScalar _npi_rsubtract_scalar", pairing(Sub{})},
           {"elemwise_mul _Mul _mul broadcast_mul _npi_multiply",
            "_mul_scalar _MulScalar _npi_multiply_scalar", "", pairing(Mul{})},
           {"elemwise_div _Div _div broadcast_div", "_div_scalar _DivScalar",
            "_rdiv_scalar _RDivScalar", pairing(Div{})},
           {"broadcast_mod _mod _Mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar",
            remainder_of},
           {"broadcast_power _power _Power", "_power_scalar _PowerScalar",
            "_rpower_scalar _RPowerScalar", pairing(Pow{})},
           {"broadcast_maximum _maximum _Maximum", "_maximum_scalar _MaximumScalar", "",
            pairing(Max{})},
           {"broadcast_minimum _minimum _Minimum", "_minimum_scalar _MinimumScalar", "",
            pairing(Min{})},
           {"broadcast_hypot _hypot _Hypot", "_hypot_scalar _HypotScalar", "",
            [](Term a, Term b) { return square_root(a * a + b * b); }},
           {"broadcast_equal _equal _Equal", "_equal_scalar _EqualScalar", "", pairing(Equal{})},
           {"broadcast_not_equal _not_equal _Not_Equal", "_not_equal_scalar _NotEqualScalar", "",
            [](Term a, Term b) { return emit(Not{}, {equals(a, b)}).as(a.dtype()); }},
           {"broadcast_greater _greater _Greater", "_greater_scalar _GreaterScalar", "",
            pairing(Greater{})},
           {"broadcast_greater_equal _greater_equal _Greater_Equal",
            "_greater_equal_scalar _GreaterEqualScalar", "", pairing(GreaterOrEqual{})},
           {"broadcast_lesser _lesser _Lesser", "_lesser_scalar _LesserScalar", "",
            pairing(Less{})},
           {"broadcast_lesser_equal _lesser_equal _Lesser_Equal",
            "_lesser_equal_scalar _LesserEqualScalar", "", pairing(LessOrEqual{})},
           {"broadcast_logical_and _logical_and", "_logical_and_scalar", "", on_truths(And{})},
           {"broadcast_logical_or _logical_or", "_logical_or_scalar", "", on_truths(Or{})},
           {"broadcast_logical_xor _logical_xor", "_logical_xor_scalar", "", on_truths(Xor{})},
       }) {
    const Binary& function = each.function;
    all.push_back({each.of_tensors, "lhs rhs", "",
                   [function](const Node& node) { return Terms{function(node[0], node[1])}; }});
    for (const bool is_first : {false, true}) {
      const std::string_view names = is_first ? each.with_scalar_first : each.with_scalar;
      const auto define = [function, is_first](const Node& node) {
        const Term scalar = node[0].number(node.real("scalar"));
        return Terms{is_first ? function(scalar, node[0]) : function(node[0], scalar)};
      };
      // The scalar takes the tensor's dtype, whether or not it was written as an integer.
      if (!names.empty()) all.push_back({names, "data", "scalar is_int=0", define, keeps_rank});
    }
  }
}

Terms activation(const Node& node) {
  const std::array<std::any, 6> functions{ops::Relu{},     ops::Sigmoid{},  ops::Tanh{},
                                          ops::Softplus{}, ops::Softsign{}, ops::Mish{}};
  return {emit(functions.at(node.choice(
                   "act_type", {"relu", "sigmoid", "tanh", "softrelu", "softsign", "mish"})),
               {node[0]})};
}

Terms leaky_activation(const Node& node) {
  const Term x = node[0];
  if (node[1])
    return {emit(ops::PRelu{}, {x, node[1].type().shape && node[1].rank() > 1
                                       ? node[1]
                                       : node[1].along(x.has_rank(1) ? 0 : 1, x)})};
  const std::array<std::any, 5> functions{
      ops::LeakyRelu{node.single("slope")}, ops::Elu{node.single("slope")}, ops::Selu{},
      ops::Gelu{}, ops::LeakyRelu{(node.single("lower_bound") + node.single("upper_bound")) / 2}};
  return {
      emit(functions.at(node.choice("act_type", {"leaky", "elu", "selu", "gelu", "rrelu"})), {x})};
}

Terms smooth_l1(const Node& node) {
  const Term x = node[0];
  const double sharpness = node.real("scalar") * node.real("scalar");
  return {where(magnitude_of(x) > 1 / sharpness, magnitude_of(x) - 0.5 / sharpness,
                x * x * (sharpness / 2))};
}

/// A condition may also be a vector that chooses whole rows.
Terms choose(const Node& node) {
  const Term truths = node[0].as(DType::boolean);
  if (truths.type().shape && truths.rank() != 1) return {where(truths, node[1], node[2])};
  const Term ones = node[1].shape() * 0 + 1;
  return {where(truths.shaped({truths.shape(), ones.sliced(0, emit(ops::Size{}, {truths.shape()}),
                                                           ir::to_the_end)}),
                node[1], node[2])};
}

}  // namespace

Translations elementwise_operators() {
  Translations all{
      {"Activation _npx_activation", "data", "act_type", activation, keeps_rank},
      {"LeakyReLU _npx_leaky_relu", "data gamma",
       "act_type=leaky slope=0.25 lower_bound=0.125 upper_bound=0.334", leaky_activation,
       keeps_rank,
       [](const Attributes& given) -> std::size_t {
         return given.text("act_type") == "prelu" ? 2 : 1;
       }},
      {"add_n ElementWiseSum", "args...", "num_args=None",
       [](const Node& node) { return Terms{emit(ops::Sum{}, node.inputs())}; }, keeps_rank},
      {"Cast cast amp_cast _npx_cast", "data", "dtype",
       [](const Node& node) { return Terms{node[0].as(node.dtype("dtype"))}; }, keeps_rank},
      {"clip _npi_clip", "data", "a_min a_max",
       [](const Node& node) {
         return Terms{node[0].clipped(node.real("a_min"), node.real("a_max"))};
       },
       keeps_rank},
      {"hard_sigmoid", "data", "alpha=0.2 beta=0.5",
       [](const Node& node) {
         return Terms{emit(ops::HardSigmoid{node.single("alpha"), node.single("beta")}, {node[0]})};
       },
       keeps_rank},
      {"smooth_l1", "data", "scalar", smooth_l1, keeps_rank},
      {"where", "condition x y", "", choose},
  };
  add_functions(all);
  add_pairings(all);
  return all;
}

}  // namespace troupe::mxnet
