#include "tests/training/harness.hpp"

#include <cmath>
#include <numeric>

#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/dtypes.hpp"
#include "tests/support/gpus.hpp"

namespace troupe::test {
namespace {

bool is_argument(const Tensor& input) { return input && is_floating(input.dtype()); }

/// A function as a graph, with a request for it.
struct Written {
  Written(const Function& function, const std::vector<Tensor>& inputs, DType dtype, bool is_open) {
    Symbols symbols;
    for (const Tensor& input : inputs) {
      if (!is_argument(input)) {
        symbols.push_back(input ? graph.constant(input) : Symbol());
        continue;
      }
      Shape shape = input.shape();
      for (std::size_t axis = 0; is_open && axis < shape.rank(); ++axis) shape[axis] = dynamic;
      symbols.push_back(arguments.emplace_back(add_input(input.cast(dtype), shape)));
    }
    results = function(graph, symbols);
  }

  Symbol add_input(const Tensor& value, const Shape& shape) {
    const std::string name = std::to_string(request.size());
    request.add(name, value);
    return graph.input(name, value.dtype(), shape);
  }

  void give(const Symbols& outputs) {
    for (const Symbol output : outputs)
      graph.output("y" + std::to_string(graph.outputs().size()), output);
  }

  void give_gradients(const std::vector<Tensor>& seeds) {
    Symbols outputs;
    GradientOptions options;
    for (std::size_t index = 0; index < seeds.size(); ++index) {
      if (!seeds[index]) continue;
      outputs.push_back(results[index]);
      options.output_gradients.push_back(
          add_input(seeds[index].cast(graph.type(results[index]).dtype), seeds[index].shape()));
    }
    give(graph.gradients(outputs, arguments, options));
  }

  Graph graph;
  Inputs request;
  Symbols arguments;
  Symbols results;
};

double weighted_sum(const Outputs& outputs, const std::vector<Tensor>& seeds) {
  double sum = 0;
  for (std::size_t index = 0; index < seeds.size(); ++index) {
    if (!seeds[index]) continue;
    const std::vector<double> values = to_doubles(dense_of(outputs.value(index)));
    sum += std::inner_product(values.begin(), values.end(), to_doubles(seeds[index]).begin(), 0.0);
  }
  return sum;
}

void compare(const Outputs& actual, const std::vector<Tensor>& expected, double tolerance) {
  // A gradient that is zero by cancellation has only noise to be measured against.
  double largest = 0;
  for (const Tensor& gradient : expected) {
    for (const double value : gradient ? to_doubles(gradient) : std::vector<double>()) {
      largest = std::max(largest, std::abs(value));
    }
  }
  for (std::size_t input = 0, output = 0; input < expected.size(); ++input) {
    if (!expected[input]) continue;
    const Tensor found = dense_of(actual.value(output++));
    CAPTURE(input, found, expected[input]);
    REQUIRE(found.shape() == expected[input].shape());
    CHECK(std::ranges::equal(
        to_doubles(found), to_doubles(expected[input]),
        [&](double a, double b) { return std::abs(a - b) <= tolerance * largest; }));
  }
}

}  // namespace

Function node_of(std::any op, std::size_t outputs) {
  return [op = std::move(op), outputs](Graph& graph, const Symbols& inputs) {
    return graph.add_node(op, inputs, {.outputs = outputs});
  };
}

Differences::Differences(const Function& function, const std::vector<Tensor>& inputs) {
  Written written(function, inputs, DType::float64, false);
  written.give(written.results);
  const Model model = runtime().compile(written.graph, {.optimize = false});
  for (const auto& [name, value] : model.run(written.request)) {
    const Tensor output = dense_of(value);
    seeds.push_back(is_argument(output) ? random(output.shape()) : Tensor());
  }
  constexpr double nudge = 1e-6;
  for (int argument = 0; const Tensor& input : inputs) {
    Tensor& gradient = gradients.emplace_back();
    if (!is_argument(input)) continue;
    const auto sum_with = [&](std::int64_t element, double change) {
      Tensor nudged = input.cast(DType::float64);
      nudged.edit<double>()[element] += change;
      Inputs request = written.request;
      request.begin()[argument].value = nudged;
      return weighted_sum(model.run(request), seeds);
    };
    gradient = Tensor::zeros(DType::float64, input.shape());
    for (std::int64_t element = 0; double& slope : gradient.edit<double>()) {
      slope = (sum_with(element, nudge) - sum_with(element, -nudge)) / (2 * nudge);
      ++element;
    }
    ++argument;
  }
}

void check_gradients(const Function& function, const std::vector<Tensor>& inputs) {
  const Differences expected(function, inputs);
  for (const DType dtype : {DType::float64, DType::float32}) {
    for (const bool is_open : {false, true}) {
      CAPTURE(to_string(dtype), is_open);
      Written written(function, inputs, dtype, is_open);
      written.give_gradients(expected.seeds);
      const auto check = [&](const std::string& way, const Model& model) {
        CAPTURE(way);
        // A GPU records the second request, and replays the third.
        for (int repeat = 0; repeat < 3; ++repeat) {
          compare(model.run(written.request), expected.gradients,
                  dtype == DType::float64 ? 1e-6 : 1e-4);
        }
      };
      check("as written", runtime().compile(written.graph, {.optimize = false}));
      check("optimised", runtime().compile(written.graph));
      if (dtype == DType::float64) {
        const Scratch scratch;
        written.graph.save(scratch / "gradient.troupe");
        check("saved", runtime().load(scratch / "gradient.troupe"));
        continue;
      }
      check("on a simulated GPU", AnyGpu(1).compile(written.graph));
      if (why_no_gpu().empty()) check("on a GPU", AnyGpu(AnyGpu::real).compile(written.graph));
    }
  }
}

Symbol scalar_like(Graph& graph, Symbol like, double value) {
  return graph.constant(Tensor::scalar(value).cast(graph.type(like).dtype));
}

Tensor uniform(const Shape& shape, float low, float high) {
  Tensor tensor = random(shape);
  for (float& value : tensor.edit<float>()) value = std::lerp(low, high, (value + 1) / 2);
  return tensor;
}

Tensor dense_of(const Value& value) {
  return value.is_sparse() ? value.sparse().to_dense() : value.tensor();
}

}  // namespace troupe::test
