#include <algorithm>

#include "graph/custom/node.hpp"
#include "graph/ir/body.hpp"
#include "graph/ir/derived_constants.hpp"
#include "graph/ir/op_registry.hpp"
#include "graph/serialization/encoding.hpp"
#include "support/fail.hpp"
#include "troupe/runtime.hpp"

namespace troupe::ir {
namespace {

using ops::Loop;

class Decoder {
 public:
  explicit Decoder(EncodedGraph& encoded)
      : read_(encoded.structure.head, encoded.structure.tensors), weights_(encoded.weights) {}

  Graph run() && {
    if (const auto version = read_.next<std::uint32_t>(); version != encoding_version) {
      fail(ErrorCode::unsupported, "the graph is encoded in version {}, but only {} is known",
           version, encoding_version);
    }
    Graph graph(read_.next<std::string>());
    read_(graph.is_lenient);
    Edges values;
    for (std::size_t left = read_.next_length(); left > 0; --left) {
      values.push_back(read_input(graph));
    }
    for (Edge* const result : read_contents(graph, std::move(values))) {
      graph.add_output(read_.next<Port>(), result);
    }
    read_.require_end();
    return graph;
  }

 private:
  Edge* read_input(Graph& graph) {
    auto port = read_.next<Port>();
    require(port.type.kind != Value::Kind::none && !is_unknown(port.type), "input {} has no type",
            in_quotes(port.name));
    const Edge* const fallback = read_reference(graph, {});
    return graph.add_input(std::move(port), fallback != nullptr ? fallback->constant : nullptr);
  }

  /// Adds the nodes, and returns the results.
  Edges read_contents(Graph& graph, Edges values) {
    for (std::size_t left = read_.next_length(); left > 0; --left) {
      const Edges outputs = read_node(graph, values);
      values.insert(values.end(), outputs.begin(), outputs.end());
    }
    Edges results = read_references(graph, values);
    require(std::ranges::count(results, nullptr) == 0, "an output is left out");
    return results;
  }

  Edges read_references(Graph& graph, const Edges& values) {
    Edges edges;
    for (std::size_t left = read_.next_length(); left > 0; --left) {
      edges.push_back(read_reference(graph, values));
    }
    return edges;
  }

  Edge* read_reference(Graph& graph, const Edges& values) {
    const auto reference = read_.next<Reference>();
    if (reference == Reference::left_out) return nullptr;
    if (reference == Reference::value) return values[read_number(values.size())];
    auto name = read_.next<std::string>();
    const ConstantPtr constant = read_constant(reference, 0);
    Edge*& edge = constant_edges_[constant.get()];
    return edge != nullptr ? edge : edge = graph.add_constant(constant, std::move(name));
  }

  /// After its name. It is a part of so many derived constants.
  ConstantPtr read_constant(Reference reference, int depth) {
    if (reference == Reference::known_constant) return constants_[read_number(constants_.size())];
    ConstantPtr constant = reference == Reference::small_constant
                               ? make_constant(read_.next<Tensor>())
                           : reference == Reference::weight
                               ? weights_[wire::Reader::checked(weights_read_++, weights_.size())]
                               : read_derived(reference, depth + 1);
    return constants_.emplace_back(std::move(constant));
  }

  /// Null if it is left out.
  ConstantPtr read_part(int depth) {
    const auto reference = read_.next<Reference>();
    if (reference == Reference::left_out) return nullptr;
    require(reference != Reference::value, "a constant is derived from a value");
    read_.next<std::string>();
    return read_constant(reference, depth);
  }

  ConstantPtr read_derived(Reference reference, int depth) {
    // The longest chain widens the transpose of quantised rows.
    require(depth <= 3, "a constant is derived in too many steps");
    const ConstantPtr source = read_part(depth);
    require(source != nullptr, "a constant is derived from nothing");
    if (reference == Reference::transposed) return transpose_lazily(source);
    if (reference == Reference::widened) {
      require(dtypes::halves.contains(source->dtype()), "{} cannot be widened", source->dtype());
      return cast_lazily(source, DType::float32);
    }
    QuantizedRows rows{source, read_part(depth), read_part(depth), 0, 0};
    for (const ConstantPtr& part : {rows.scales, rows.zeros}) {
      require(!part || StoredMatrix::of(part).quantized() == nullptr,
              "the scales or the zeros of quantised weights are quantised");
    }
    const auto shape = read_.next<Shape>();
    read_(rows.bits, rows.block_size, rows.allows_int8);
    return dequantize_lazily(rows, shape);
  }

  std::size_t read_number(std::size_t bound) {
    return wire::Reader::checked(read_.next<std::uint32_t>(), bound);
  }

  Edges read_node(Graph& graph, const Edges& values) {
    auto name = read_.next<std::string>();
    Edges inputs = read_references(graph, values);
    ControlNode node = read_op(graph, name, std::move(inputs));
    const auto engine = read_.next<Engine>();
    node.op.set_options(engine, read_.next<Parameters>());
    const auto output_names = read_.next<std::vector<std::string>>();
    require(node.op.bodies().empty() || output_names.size() == node.output_count,
            "node {} has other outputs than its body", in_quotes(name));
    node.output_count = output_names.size();
    Edges outputs = node.add_to({graph, std::move(name)});
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      outputs[index]->name = output_names[index];
    }
    return outputs;
  }

  ControlNode read_op(const Graph& graph, const std::string& node, Edges inputs) {
    const auto name = read_.next<std::string>();
    if (name == custom_operator) {
      const auto type = read_.next<std::string>();
      ops::CustomNode custom{define_custom(type, read_.next<Parameters>())};
      read_(custom.form, custom.has_fresh_objects);
      require(custom.is_in_model(), "node {} is an imperative call", in_quotes(node));
      return {custom_op(std::move(custom)), std::move(inputs), 0};
    }
    const OpDef* const def = OpRegistry::builtin().find_any(name);
    if (def == nullptr || def->traits.is_local || def->expands_at_once()) {
      fail(ErrorCode::unsupported, "there is no operator {}", in_quotes(name));
    }
    ControlNode made{Op(def->defaults), std::move(inputs), 0};
    if (made.op.is<Loop, ops::If>()) {
      check_nesting(++depth_, node);
      made = made.op.is<Loop>() ? read_loop(graph, made.inputs) : read_if(graph, made.inputs);
      --depth_;
    }
    for (std::size_t left = read_.next_length(); left > 0; --left) read_attribute(made.op);
    return made;
  }

  void read_attribute(Op& op) {
    const auto name = read_.next<std::string>();
    const auto attribute = std::ranges::find(op.def().attributes, name, &Attribute::name);
    require(attribute != op.def().attributes.end(), "{} has no attribute {}", op.def().name,
            in_quotes(name));
    const auto value = read_.next<AttributeValue>();
    // A default such as an undefined dtype is no value that could be set.
    const AttributeValue usual = op.get(*attribute);
    const auto* const number = std::get_if<std::int64_t>(&value);
    if (number == nullptr || usual != AttributeValue(*number)) op.set(*attribute, value);
  }

  ControlNode read_loop(const Graph& graph, Edges inputs) {
    const auto loop = read_.next<Loop>();
    inputs.resize(std::max(inputs.size(), Loop::first_carried_input));
    require(
        loop.carried <= inputs.size() && loop.first_captured_input() <= inputs.size() &&
            std::ranges::count(std::span(inputs).subspan(Loop::first_carried_input), nullptr) == 0,
        "a loop lacks an input");
    require(loop.window >= 0 && loop.window <= CompileOptions::max_loop_window,
            "a loop has a window of {}", loop.window);
    const auto own = std::span(inputs).first(loop.first_captured_input());
    Body body(graph, loop, {own.begin(), own.end()});
    const std::size_t count = read_body(body, std::span(inputs).subspan(own.size()));
    require(count == loop.output_count() + static_cast<std::size_t>(loop.body_decides),
            "a loop's body has {} outputs, which do not fit it", count);
    return std::move(body).to_loop(loop, {own.begin(), own.end()});
  }

  ControlNode read_if(const Graph& graph, const Edges& inputs) {
    require(std::ranges::count(inputs, nullptr) == 0, "a branch lacks an input");
    const std::size_t of_first = read_number(inputs.size());
    Body then(graph);
    Body otherwise(graph);
    read_body(then, std::span(inputs).subspan(1, of_first));
    read_body(otherwise, std::span(inputs).subspan(1 + of_first));
    return Body::to_if(inputs[0], std::move(then), std::move(otherwise));
  }

  /// Returns the number of its outputs.
  std::size_t read_body(Body& body, std::span<Edge* const> captured) {
    Edges values = body.parameters();
    for (Edge* const outer : captured) values.push_back(body.capture(outer));
    auto outer_edges = std::exchange(constant_edges_, {});
    const Edges results = read_contents(body.graph(), std::move(values));
    constant_edges_ = std::move(outer_edges);
    body.add_outputs(results);
    return results.size();
  }

  wire::Reader read_;
  const std::vector<ConstantPtr>& weights_;
  std::size_t weights_read_ = 0;
  std::vector<ConstantPtr> constants_;
  /// In the graph that is being read.
  std::unordered_map<const Constant*, Edge*> constant_edges_;
  int depth_ = 0;
};

}  // namespace

Graph decode(EncodedGraph encoded) { return Decoder(encoded).run(); }

}  // namespace troupe::ir
