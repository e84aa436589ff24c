#include "graph/builder.hpp"

#include <atomic>
#include <unordered_set>

#include "graph/describe.hpp"
#include "graph/importer.hpp"
#include "messaging/fail.hpp"

namespace troupe {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

ir::Edge& present_edge(const Graph& graph, Symbol symbol) {
  ir::Edge* const edge = GraphAccess::edge(graph, symbol);
  if (edge == nullptr) fail(ErrorCode::invalid_argument, "the symbol is null");
  return *edge;
}

std::vector<Symbol> symbols_of(const Graph& graph, const ir::Edges& edges) {
  std::vector<Symbol> symbols;
  for (const ir::Edge* const edge : edges) symbols.push_back(GraphAccess::symbol(graph, *edge));
  return symbols;
}

}  // namespace

struct Graph::State {
  ir::Graph ir;
  /// Tells this graph's symbols from those of others.
  std::uint64_t serial = next_serial();
  std::unordered_set<std::string> input_names{};
  std::unordered_set<std::string> output_names{};
};

Graph::State& GraphAccess::state(const Graph& graph) {
  require(graph.state_ != nullptr, "the graph has been moved from");
  return *graph.state_;
}

const ir::Graph& GraphAccess::ir(const Graph& graph) { return state(graph).ir; }

Graph GraphAccess::wrap(ir::Graph ir) {
  Graph graph;
  for (const ir::Terminal& input : ir.inputs) graph.state_->input_names.insert(input.port.name);
  for (const ir::Terminal& output : ir.outputs) graph.state_->output_names.insert(output.port.name);
  graph.state_->ir = std::move(ir);
  return graph;
}

Symbol GraphAccess::symbol(const Graph& graph, const ir::Edge& edge) {
  Symbol symbol;
  symbol.graph_ = state(graph).serial;
  symbol.edge_ = edge.id;
  return symbol;
}

ir::Edge* GraphAccess::edge(const Graph& graph, Symbol symbol) {
  if (!symbol) return nullptr;
  require(symbol.graph_ == state(graph).serial, "the symbol belongs to another graph");
  return &state(graph).ir.edges[symbol.edge_];
}

Graph::Graph(std::string name) : state_(new State{ir::Graph(std::move(name))}) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Graph Graph::load(const std::filesystem::path& path) {
  return GraphAccess::wrap(ir::onnx_importer().load_model(path));
}

Symbol Graph::input(std::string name, DType dtype, const Shape& shape) {
  return input(std::move(name), Type{dtype, shape});
}

Symbol Graph::input(std::string name, const Type& type) {
  State& state = GraphAccess::state(*this);
  require(type.kind != Value::Kind::none &&
              (type.kind == Value::Kind::object || dtypes::all.contains(type.dtype)),
          "input {} needs a dtype", in_quotes(name));
  for (const std::int64_t dim : type.shape.value_or(Shape())) {
    require(dim >= dynamic, "input {} cannot have a dimension of {}", in_quotes(name), dim);
  }
  require(state.input_names.insert(name).second, "there is already an input {}", in_quotes(name));
  return GraphAccess::symbol(*this, *state.ir.add_input({std::move(name), type}));
}

Symbol Graph::constant(const Tensor& value, std::string name) {
  ir::Graph& ir = GraphAccess::state(*this).ir;
  return GraphAccess::symbol(*this, *ir.add_constant(ir::make_constant(value), std::move(name)));
}

void Graph::output(std::string name, Symbol value) {
  State& state = GraphAccess::state(*this);
  ir::Edge& edge = present_edge(*this, value);
  require(state.output_names.insert(name).second, "there is already an output {}", in_quotes(name));
  state.ir.add_output({std::move(name), edge.type}, &edge);
}

std::vector<Symbol> Graph::add_node(std::any op, const std::vector<Symbol>& inputs,
                                    NodeOptions options) {
  ir::Edges operands;
  for (const Symbol input : inputs) operands.push_back(GraphAccess::edge(*this, input));
  const ir::Node& node = GraphAccess::state(*this).ir.add_node(
      ir::Op(std::move(op)), std::move(options.name), std::move(operands), options.outputs);
  return symbols_of(*this, node.outputs);
}

std::vector<Symbol> Graph::call(const Graph& callee, const std::vector<Symbol>& inputs) {
  ir::Graph& ir = GraphAccess::state(*this).ir;
  const ir::Graph& body = GraphAccess::ir(callee);
  require(&body != &ir, "a graph cannot call itself");
  require(inputs.size() <= body.inputs.size(), "the called graph takes {} inputs, but got {}",
          body.inputs.size(), inputs.size());

  ir::Edges arguments;
  for (const ir::Terminal& input : body.inputs) {
    const std::size_t index = arguments.size();
    ir::Edge* edge = index < inputs.size() ? GraphAccess::edge(*this, inputs[index]) : nullptr;
    if (edge == nullptr && input.fallback) edge = ir.add_constant(input.fallback, input.port.name);
    ir::check_argument(input.port, edge != nullptr ? &edge->type : nullptr);
    arguments.push_back(edge);
  }
  const std::size_t count_before = ir.nodes.size();
  try {
    return symbols_of(*this, ir.splice(body, arguments));
  } catch (...) {
    ir.truncate(count_before);
    throw;
  }
}

const std::string& Graph::name() const { return GraphAccess::ir(*this).name; }
Type Graph::type(Symbol symbol) const { return present_edge(*this, symbol).type; }
std::vector<Port> Graph::inputs() const { return ir::input_ports(GraphAccess::ir(*this)); }
std::vector<Port> Graph::outputs() const { return ir::output_ports(GraphAccess::ir(*this)); }
std::vector<NodeInfo> Graph::nodes() const { return ir::describe_nodes(GraphAccess::ir(*this)); }

}  // namespace troupe
