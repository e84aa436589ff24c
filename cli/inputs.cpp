#include "cli/inputs.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <random>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "cli/console.hpp"
#include "troupe/files.hpp"

namespace troupe::cli {
namespace {

/// Finds a model's inputs by name.
class PortIndex {
 public:
  explicit PortIndex(const std::vector<Port>& ports) : ports_(ports) {
    for (const Port& port : ports) by_name_.emplace(port.name, &port);
  }

  const Port& at(std::string_view name) const {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
    std::string known;
    for (const Port& port : ports_) {
      known += fmt::format("{}{:?} {}", known.empty() ? "" : ", ", port.name, to_string(port));
    }
    fail("there is no input {:?}; the model takes {}", name, known.empty() ? "none" : known);
  }

  /// The input that an assignment names, and the text after it. Either may contain '=', so the
  /// longest name counts.
  std::pair<const Port*, std::string> resolve(std::string_view assignment) const {
    std::string_view name = assignment.substr(0, assignment.rfind('='));
    while (!by_name_.contains(name) && name.find('=') != std::string_view::npos) {
      name = name.substr(0, name.rfind('='));
    }
    return {&at(name), std::string(assignment.substr(name.size() + 1))};
  }

 private:
  const std::vector<Port>& ports_;
  std::unordered_map<std::string_view, const Port*> by_name_;
};

bool is_numeric(DType dtype) {
  return is_floating(dtype) || is_integer(dtype) || dtype == DType::boolean;
}

/// A float may be rounded. Anything else must keep its value exactly.
bool survives(double before, double after, DType target) {
  if (!is_floating(target)) return before == after;
  // Overflow gives infinity or NaN, or in the narrowest floats the largest value.
  if (!std::isfinite(before)) return before == after || (std::isnan(before) && std::isnan(after));
  return std::abs(after - before) <= std::max(std::abs(before) / 4, 1.0);
}

Tensor converted(const Tensor& given, const Port& port) {
  const DType wanted = port.type.dtype;
  if (given.dtype() == wanted || !is_numeric(given.dtype()) || !is_numeric(wanted)) return given;

  Tensor result = given.cast(wanted);
  const Tensor before = given.cast(DType::float64);
  const Tensor after = result.cast(DType::float64);
  for (std::int64_t index = 0; index < given.size(); ++index) {
    const double value = before.values<double>()[index];
    // 2^63 and 2^64 are clamped to integers that float64 cannot tell from them.
    const bool clamped = is_floating(given.dtype()) &&
                         value == (wanted == DType::int64 ? 0x1p63 : 0x1p64) && is_integer(wanted);
    if (clamped || !survives(value, after.values<double>()[index], wanted)) {
      fail("input {:?} is {}, and its element {} is {}, which does not fit the model's {}",
           port.name, to_string(given.dtype()), index, value, to_string(wanted));
    }
  }
  fmt::println(stderr, "note: input {:?} was converted from {} to {}", port.name,
               to_string(given.dtype()), to_string(wanted));
  return result;
}

/// The declared shape with 1 for each open dimension.
Shape assumed_shape(const Port& port) {
  if (!port.type.shape) fail("input {:?} has no declared shape; give it with --shape", port.name);
  Shape shape = *port.type.shape;
  if (shape.is_static()) return shape;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == dynamic) shape[axis] = 1;
  }
  fmt::println(stderr, "note: input {:?} is {}; using {} (--shape sets it)", port.name,
               to_string(port), to_string(shape));
  return shape;
}

/// Integers are 0 or 1, which are valid as masks, token types and indices alike.
Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& generator) {
  Tensor tensor = Tensor::uninitialized(DType::float32, shape);
  std::uniform_real_distribution<float> uniform(0, 1);
  for (float& value : tensor.edit<float>()) {
    value = is_floating(dtype) ? uniform(generator) : std::round(uniform(generator));
  }
  return tensor.cast(dtype);
}

/// Reads each file of several tensors once, however many inputs come from it.
class InputReader {
 public:
  /// The tensor of the input's name, or else the only one.
  Value read(const Port& port, const std::string& path) {
    if (path.ends_with(".pb")) return read_onnx_value(path, port.type);
    if (path.ends_with(".npy")) return read_npy(path);
    auto& tensors = files_[path];
    if (tensors.empty()) {
      for (const auto& [name, value] : read_tensors(path)) tensors.emplace(name, value);
    }
    if (const auto found = tensors.find(port.name); found != tensors.end()) return found->second;
    if (tensors.size() != 1)
      fail("{} has {} tensors, and none is named {:?}", path, tensors.size(), port.name);
    return tensors.begin()->second;
  }

 private:
  std::unordered_map<std::string, std::unordered_map<std::string, Value>> files_;
};

}  // namespace

std::optional<Shape> parse_shape(const std::string& text) {
  Shape shape;
  for (const auto part : std::views::split(text, 'x')) {
    const std::string_view digits(part.begin(), part.end());
    std::int64_t dim = -1;
    if (std::from_chars(digits.begin(), digits.end(), dim).ptr != digits.end() || dim < 0 ||
        shape.rank() == Shape::max_rank) {
      return std::nullopt;
    }
    shape.push_back(dim);
  }
  return shape;
}

Graph read_graph(const std::filesystem::path& file, const Settings& settings) {
  Graph graph = Graph::load(file, settings.load);
  return settings.outputs.empty() ? std::move(graph) : graph.extract(settings.outputs);
}

Inputs read_inputs(const std::vector<Port>& ports, const Assignments& files) {
  const PortIndex index(ports);
  InputReader reader;
  Inputs inputs;
  const auto add = [&](const Port& port, const Value& value) {
    inputs.add(port.name, value.is_tensor() ? converted(value.tensor(), port) : value);
  };
  for (const std::string& assignment : files) {
    if (assignment.find('=') == std::string::npos) {
      for (const auto& [name, value] : read_tensors(assignment)) {
        add(name.empty() && ports.size() == 1 ? ports.front() : index.at(name), value);
      }
      continue;
    }
    const auto [port, path] = index.resolve(assignment);
    add(*port, reader.read(*port, path));
  }
  return inputs;
}

void add_random_inputs(const std::vector<Port>& ports, const Assignments& shapes, Inputs& inputs) {
  const PortIndex index(ports);
  std::map<const Port*, Shape> sizes;
  for (const std::string& assignment : shapes) {
    const auto [port, text] = index.resolve(assignment);
    const std::optional<Shape> shape = parse_shape(text);
    if (!shape) fail("{:?} is not a shape; expected sizes such as 1x128", text);
    sizes[port] = *shape;
  }
  std::unordered_set<std::string> given;
  for (const auto& [name, value] : inputs) given.insert(name);
  std::mt19937
      generator;  // NOLINT(bugprone-random-generator-seed): every run gets the same inputs.
  for (const Port& port : ports) {
    const auto size = sizes.find(&port);
    if (given.contains(port.name) || (port.has_default && size == sizes.end())) continue;
    inputs.add(port.name,
               random_tensor(port.type.dtype,
                             size != sizes.end() ? size->second : assumed_shape(port), generator));
  }
}

Loaded load_with_inputs(const Runtime& runtime, const std::filesystem::path& file,
                        const Settings& settings, CompileOptions options,
                        const std::function<Inputs(const std::vector<Port>&)>& inputs_for) {
  using std::chrono::steady_clock;
  steady_clock::time_point start = steady_clock::now();
  if (options.workers.empty() && settings.outputs.empty() && settings.load.params.empty() &&
      !settings.load.map_weights) {
    const Model model = runtime.load(file, options);
    const std::chrono::nanoseconds time = steady_clock::now() - start;
    return {model, inputs_for(model.inputs()), time};
  }
  const Graph graph = read_graph(file, settings);
  const std::chrono::nanoseconds reading = steady_clock::now() - start;
  options.samples = inputs_for(graph.inputs());
  start = steady_clock::now();
  return {runtime.compile(graph, options), options.samples,
          reading + (steady_clock::now() - start)};
}

}  // namespace troupe::cli
