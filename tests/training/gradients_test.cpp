#include <cmath>
#include <numbers>

#include "tests/training/harness.hpp"

namespace troupe::test {
namespace {

Symbol pair_input(Graph& graph, std::string name) {
  return graph.input(std::move(name), DType::float32, {2});
}

Outputs run_with(Graph& graph, const Symbols& results, const Inputs& inputs) {
  for (const Symbol result : results)
    graph.output("y" + std::to_string(graph.outputs().size()), result);
  return runtime().compile(graph).run(inputs);
}

template <class T>
void assign_products(Destination& target, const Tensor& a, const Tensor& b) {
  Tensor product = a;
  std::ranges::transform(a.values<T>(), b.values<T>(), product.edit<T>().begin(),
                         std::multiplies());
  target.assign(product);
}

void assign_products(Destination& target, const Tensor& a, const Tensor& b) {
  a.dtype() == DType::float32 ? assign_products<float>(target, a, b)
                              : assign_products<double>(target, a, b);
}

/// Its backward relies on what its own forward has kept.
struct Squarer final : CustomOperator {
  void forward(ForwardCall& call) override {
    kept = call.argument();
    assign_products(call.output(), kept, kept);
  }
  void backward(BackwardCall& call) override {
    Tensor twice = kept.cast(DType::float64);
    for (double& value : twice.edit<double>()) value *= 2;
    assign_products(call.gradient(), call.output_gradient(), twice.cast(kept.dtype()));
  }
  Tensor kept;
};

ops::Custom squarer() {
  return custom(
      {.create = [](Device, const std::vector<Type>&) { return std::make_unique<Squarer>(); },
       .backward_dependencies = {{0}}});
}

ops::Custom multiplier() {
  return custom({.arguments = {"a", "b"},
                 .forward =
                     [](ForwardCall& call) {
                       assign_products(call.output(), call.argument(0), call.argument(1));
                     },
                 .backward =
                     [](BackwardCall& call) {
                       assign_products(call.gradient(0), call.output_gradient(), call.argument(1));
                       assign_products(call.gradient(1), call.output_gradient(), call.argument(0));
                     }});
}

}  // namespace

TEST_CASE("A gradient is written, added to a total or left out, as requested", "[gradients]") {
  Graph graph;
  const Symbols in{pair_input(graph, "a"), pair_input(graph, "b"), pair_input(graph, "c")};
  const Symbol y = graph.add(ops::Mul{}, graph.add(ops::Mul{}, in[0], in[1]), in[2]);
  const Symbols found =
      graph.gradients({y}, in,
                      {.requests = {WriteRequest::write, WriteRequest::add, WriteRequest::null},
                       .totals = {{}, graph.constant(floats({100, 200})), {}}});
  CHECK_FALSE(found[2]);
  const Outputs out =
      run_with(graph, {found[0], found[1]},
               {{"a", floats({1, 2})}, {"b", floats({3, 4})}, {"c", floats({5, 6})}});
  CHECK(out[0] == floats({15, 24}));
  CHECK(out[1] == floats({105, 212}));
}

TEST_CASE("Nothing flows through StopGradient, a flat operator, or to what is not used",
          "[gradients]") {
  Graph graph;
  const Symbol x = pair_input(graph, "x");
  const Symbol unused = pair_input(graph, "unused");
  const Symbol y =
      graph.add(ops::Add{}, graph.add(ops::Mul{}, x, graph.add(ops::StopGradient{}, x)),
                graph.add(ops::Floor{}, x));
  const Outputs out = run_with(graph, graph.gradients({y}, {x, unused}),
                               {{"x", floats({1.5, -3})}, {"unused", floats({1, 1})}});
  CHECK(out[0] == floats({1.5, -3}));
  CHECK(out[1] == floats({0, 0}));
}

TEST_CASE("A value in between has a gradient, and so has a gradient", "[gradients]") {
  Graph graph;
  const Symbol x = pair_input(graph, "x");
  const Symbol square = graph.add(ops::Mul{}, x, x);
  const Symbols first = graph.gradients({graph.add(ops::Mul{}, square, x)}, {square, x});
  const Outputs out = run_with(graph, {first[0], first[1], graph.gradients({first[1]}, {x})[0]},
                               {{"x", floats({2, -1})}});
  CHECK(out[0] == floats({2, -1}));
  CHECK(out[1] == floats({12, 3}));
  CHECK(out[2] == floats({12, -6}));
}

TEST_CASE("A missing gradient names the operator, and leaves the graph as it was", "[gradients]") {
  Graph graph;
  const Symbol x = pair_input(graph, "x");
  const Symbol list = graph.add_node(ops::SequenceConstruct{}, {x}, {.name = "pack"})[0];
  const Symbol y = graph.add(ops::Exp{}, graph.add(ops::ConcatFromSequence{}, list));
  CHECK_FAILS(graph.gradients({y}, {x}), unsupported, "ConcatFromSequence has no gradient");
  CHECK(graph.nodes().size() == 3);

  const Symbol z = graph.add(custom({.forward = [](ForwardCall&) {}}), x);
  CHECK_FAILS(graph.gradients({z}, {x}), unsupported, "it has no backward");
}

TEST_CASE("Gradients refuse what cannot have one, and seeds that do not fit", "[gradients]") {
  Graph graph;
  const Symbol x = pair_input(graph, "x");
  const Symbol ids = graph.input("ids", DType::int64, {2});
  const Symbol three = graph.constant(floats({1, 2, 3}));
  CHECK_FAILS(graph.gradients({x}, {ids}), invalid_argument, "argument 0 is int64[2]");
  CHECK_FAILS(graph.gradients({ids}, {x}), invalid_argument, "output 0 is int64[2]");
  CHECK_FAILS(graph.gradients({x}, {x}, {.output_gradients = {three}}), invalid_argument,
              "must be float32[2]");
  CHECK_FAILS(graph.gradients({x}, {x}, {.requests = {WriteRequest::add}}), invalid_argument,
              "no total");
}

TEST_CASE("Gradients go through custom operators, in loops too", "[gradients][custom]") {
  const ops::Custom square = squarer();
  const ops::Custom multiply = multiplier();
  const auto both = [&](Graph& graph, Symbol a, Symbol b) {
    return graph.add(multiply, graph.add(square, a), b);
  };
  check_gradients(
      [&](Graph& graph, const Symbols& in) { return Symbols{both(graph, in[0], in[1])}; },
      {random({3}), random({3})});
  check_gradients(
      [&](Graph& graph, const Symbols& in) {
        return graph
            .foreach ({in[0]}, {in[1]},
                      [&](const Symbols& x, const Symbols& h) {
                        return LoopValues{{}, {both(graph, x[0], h[0])}};
                      })
            .states;
      },
      {uniform({3, 2}, 0.5, 1.5), random({2})});
}

TEST_CASE("What a custom backward does not declare is not kept for it", "[gradients][custom]") {
  Graph graph;
  const Symbol x = pair_input(graph, "x");
  const Symbol hidden = graph.add_node(ops::Neg{}, {x}, {.name = "hidden"})[0];
  graph.output("dx", graph.gradients({graph.add(squarer(), hidden)}, {x})[0]);
  const Model model = runtime().compile(graph);
  CHECK(model.run({{"x", floats({3, 4})}})[0] == floats({6, 8}));
  const std::string name = model.actors().front().outputs[0].name;
  CHECK(std::ranges::count_if(model.actors(), [&](const NodeInfo& node) {
          return std::ranges::count(node.inputs, name, &NodeInfo::Operand::name) > 0;
        }) == 1);
}

TEST_CASE("Recorded calls go through custom operators and control flow", "[gradients][recording]") {
  const Array w = runtime().array(floats({2}));
  const Array rows = runtime().array(floats({2, 1}, {3, 5}));
  const ops::Custom multiply = multiplier();
  const ops::Custom square = squarer();
  const Recording pass = record({w, rows}, [&] {
    // w^2 * (3 w) * (5 w)
    return foreach ({rows}, {invoke(square, w)},
                    [&](const Arrays& row, const Arrays& total) {
                      return LoopArrays{{}, {invoke(multiply, total[0], row[0] * w)}};
                    })
        .states;
  });
  CHECK(pass.outputs()[0].read() == floats({240}));
  for (int repeat = 0; repeat < 2; ++repeat) {
    const Arrays found = pass.gradients();
    CHECK(found[0].read() == floats({480}));
    CHECK(found[1].read() == floats({2, 1}, {80, 48}));
  }
}

TEST_CASE("Each loss has its value and its gradient", "[gradients][losses]") {
  using Loss = std::function<Symbol(Graph&, Symbol, Symbol)>;
  const Tensor x = floats({2, 2}, {0, std::log(3.0F), 2, 2});
  const Tensor targets = floats({2, 2}, {0.5, 0.5, 0, 1});
  const double gap = std::log(3.0) - 0.5;
  const auto softplus = [](double value) { return std::log1p(std::exp(value)); };
  const auto check = [&](const Loss& loss, const Tensor& wanted, double expected) {
    const Function function = [&](Graph& graph, const Symbols& in) {
      return Symbols{loss(graph, in[0], graph.constant(wanted))};
    };
    Graph graph;
    CHECK_THAT(run_with(graph, function(graph, {graph.constant(x)}), {})[0],
               Near(Tensor::scalar(expected)));
    check_gradients(function, {x});
  };
  check(losses::cross_entropy, integers({1, 0}), (std::log(4.0 / 3) + std::numbers::ln2) / 2);
  check(losses::cross_entropy, integers({0, -1}), std::log(4.0));
  check(losses::kl_divergence, targets,
        (0.5 * std::numbers::ln2 + 0.5 * std::log(2.0 / 3) + std::numbers::ln2) / 2);
  check(losses::binary_cross_entropy, targets,
        (softplus(0) + std::log(4.0) - 0.5 * std::log(3.0) + 2 * softplus(2) - 2) / 4);
  check(losses::mean_squared_error, targets, (0.25 + gap * gap + 4 + 1) / 4);
  check(losses::mean_absolute_error, targets, (0.5 + gap + 2 + 1) / 4);
  check([](Graph& graph, Symbol a, Symbol b) { return losses::huber(graph, a, b, 1.5); }, targets,
        (0.125 + gap * gap / 2 + 1.5 * 1.25 + 0.5) / 4);

  Graph graph;
  CHECK_FAILS(losses::mean_squared_error(graph, graph.constant(x), graph.constant(floats({1, 2}))),
              invalid_argument, "must have the shape [2, 2]");
}

}  // namespace troupe::test
