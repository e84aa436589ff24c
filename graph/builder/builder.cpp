#include "graph/builder/builder.hpp"

#include <algorithm>
#include <mutex>

#include "graph/builder/operator.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/describe.hpp"
#include "messaging/tensor/sparse.hpp"
#include "support/fail.hpp"
#include "support/fork.hpp"
#include "support/spelling.hpp"
#include "troupe/ops/sparse.hpp"

namespace troupe {
namespace {

struct Scopes {
  ForkSafeMutex mutex;
  std::unordered_map<std::uint64_t, GraphAccess::State*> graphs;
  std::uint64_t count = 0;
};

/// Never destroyed, because a graph that is a static object may outlive it.
Scopes& scopes() {
  static Scopes& only = *new Scopes;
  return only;
}

}  // namespace

std::uint64_t Graph::State::add_scope() {
  const std::scoped_lock lock(scopes().mutex);
  return scopes().graphs.emplace(++scopes().count, this).first->first;
}

Graph::State::~State() {
  const std::scoped_lock lock(scopes().mutex);
  scopes().graphs.erase(serial);
  for (const auto& [body, owner] : body_owners) scopes().graphs.erase(body);
}

Symbols Graph::State::symbols(const ir::Edges& edges) const {
  Symbols list;
  for (const ir::Edge* const edge : edges) {
    list.push_back(GraphAccess::symbol(innermost_serial(), edge->id));
  }
  return list;
}

ir::Edge* Graph::State::reach(Symbol symbol, std::string_view reader) {
  if (!symbol) return nullptr;
  const auto [scope, id] = GraphAccess::scope_and_edge(symbol);
  auto inner = open.begin();
  ir::Graph* home = &ir;
  if (scope != serial) {
    const auto owner = body_owners.find(scope);
    require(owner != body_owners.end(), "the symbol belongs to another graph");
    inner = std::ranges::find(open, scope, &OpenBody::serial);
    require(inner != open.end(),
            "{} uses a value from inside a body of {}, which only that body can use; return it "
            "from there",
            reader, in_quotes(owner->second));
    home = &inner++->body->graph();
  }
  ir::Edge* edge = &home->edges[id];
  for (; inner != open.end(); ++inner) edge = inner->body->capture(edge);
  return edge;
}

ir::Edges Graph::State::reach_all(const Symbols& symbols, std::string_view reader) {
  ir::Edges edges;
  for (const Symbol symbol : symbols) {
    if (!symbol) fail(ErrorCode::invalid_argument, "{}: the symbol is null", reader);
    edges.push_back(reach(symbol, reader));
  }
  return edges;
}

Symbols Graph::State::add(ir::Op op, std::string name, ir::Edges inputs, std::size_t outputs) {
  if (outputs == 0) outputs = op.usual_output_count();
  const ir::Pen pen{innermost(), std::move(name)};
  return symbols(all_or_nothing(
      pen.graph, [&] { return pen.add(std::move(op), std::move(inputs), outputs); }));
}

Graph::State& GraphAccess::state(const Graph& graph) {
  require(graph.state_ != nullptr, "the graph has been moved from");
  return *graph.state_;
}

Graph::State& GraphAccess::state(Symbol symbol) {
  const std::scoped_lock lock(scopes().mutex);
  const auto found = scopes().graphs.find(symbol.scope_);
  require(found != scopes().graphs.end(), "the symbol's graph no longer exists");
  return *found->second;
}

const ir::Graph& GraphAccess::ir(const Graph& graph) { return state(graph).ir; }

Graph GraphAccess::wrap(ir::Graph ir) {
  Graph graph;
  for (const ir::Terminal& input : ir.inputs) graph.state_->input_names.insert(input.port.name);
  for (const ir::Terminal& output : ir.outputs) graph.state_->output_names.insert(output.port.name);
  graph.state_->ir = std::move(ir);
  return graph;
}

Symbol GraphAccess::symbol(std::uint64_t scope, std::size_t edge) {
  Symbol symbol;
  symbol.scope_ = scope;
  symbol.edge_ = edge;
  return symbol;
}

std::pair<std::uint64_t, std::size_t> GraphAccess::scope_and_edge(Symbol symbol) {
  return {symbol.scope_, symbol.edge_};
}

std::string alternatives(std::string_view name, const std::vector<std::string>& names) {
  if (std::string nearest = suggestion(name, names); !nearest.empty()) return nearest;
  return "; it has " + (names.empty() ? "none" : comma_separated(names, std::identity()));
}

Graph::Graph(std::string name) : state_(std::make_unique<State>(std::move(name))) {}
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Symbol Graph::input(std::string name, DType dtype, const Shape& shape) {
  return input(std::move(name), Type{dtype, shape});
}

Symbol Graph::input(std::string name, const Type& type) {
  State& state = GraphAccess::state(*this);
  require(type.kind != Value::Kind::none && type.kind != Value::Kind::tape &&
              (type.kind == Value::Kind::object || dtypes::all.contains(type.dtype)),
          "input {} needs a dtype", in_quotes(name));
  require(!is_sparse(type.kind) || dtypes::sparse.contains(type.dtype), "input {} cannot be {}",
          in_quotes(name), type);
  if (type.shape) require_storable(storage_of(type.kind), *type.shape);
  for (const std::int64_t dim : type.shape.value_or(Shape())) {
    require(dim >= dynamic, "input {} cannot have a dimension of {}", in_quotes(name), dim);
  }
  require(state.input_names.insert(name).second, "there is already an input {}", in_quotes(name));
  return GraphAccess::symbol(state.serial, state.ir.add_input({std::move(name), type})->id);
}

Symbol Graph::constant(const Tensor& value, std::string name) {
  State& state = GraphAccess::state(*this);
  return GraphAccess::symbol(state.serial, state.ir.add_constant(value, std::move(name))->id);
}

Symbol Graph::constant(const SparseTensor& value) {
  const Value checked(value);
  ir::Graph& ir = GraphAccess::state(*this).innermost();
  ir::Edges parts;
  for (const Tensor& part :
       {value.data(), value.indices(), value.indptr(), ir::list_of(value.shape())}) {
    parts.push_back(part ? ir.add_constant(part) : nullptr);
  }
  return GraphAccess::state(*this).add(ir::Op(ops::AssembleSparse{}), {}, parts, 1).front();
}

void Graph::output(std::string name, Symbol value) {
  State& state = GraphAccess::state(*this);
  const std::string reader = "output " + in_quotes(name);
  require(state.open.empty(), "{} cannot be added from inside a body", reader);
  ir::Edge* const edge = state.reach_all({value}, reader).front();
  require(state.output_names.insert(name).second, "there is already an {}", reader);
  state.ir.add_output({std::move(name), edge->type}, edge);
}

Symbols Graph::add_node(std::any op, const Symbols& inputs, NodeOptions options) {
  State& state = GraphAccess::state(*this);
  ir::Op added = ir::public_op(std::move(op), options.engine);
  const std::string reader = ir::title_of(added, options.name);
  ir::Edges operands;
  for (const Symbol input : inputs) operands.push_back(state.reach(input, reader));
  return state.add(std::move(added), std::move(options.name), std::move(operands), options.outputs);
}

Symbols Graph::call(const Graph& callee, const Symbols& inputs) {
  State& state = GraphAccess::state(*this);
  ir::Graph& ir = state.innermost();
  const ir::Graph& body = GraphAccess::ir(callee);
  require(&body != &state.ir, "a graph cannot call itself");
  require(inputs.size() <= body.inputs.size(), "the called graph takes {} inputs, but got {}",
          body.inputs.size(), inputs.size());

  ir::Edges arguments;
  for (const ir::Terminal& input : body.inputs) {
    const std::size_t index = arguments.size();
    ir::Edge* edge = index < inputs.size() ? state.reach(inputs[index], "a call") : nullptr;
    if (edge == nullptr && input.fallback) edge = ir.add_constant(input.fallback, input.port.name);
    ir::check_argument(input.port, edge != nullptr ? &edge->type : nullptr);
    arguments.push_back(edge);
  }
  return all_or_nothing(
      ir, [&] { return state.symbols(ir::Copier(ir::Pen{ir}).splice(body, arguments)); });
}

Symbols Graph::in_input_order(const std::vector<NamedSymbol>& inputs) const {
  std::vector<std::string> names;
  for (const ir::Terminal& input : GraphAccess::ir(*this).inputs) names.push_back(input.port.name);
  Symbols ordered(names.size());
  std::unordered_set<std::string_view> given;
  for (const auto& [name, symbol] : inputs) {
    const auto place = std::ranges::find(names, name);
    if (place == names.end()) {
      fail(ErrorCode::invalid_argument, "the called graph has no input {}{}", in_quotes(name),
           alternatives(name, names));
    }
    require(given.insert(name).second, "input {} is given twice", in_quotes(name));
    ordered[place - names.begin()] = symbol;
  }
  return ordered;
}

Type Graph::type(Symbol symbol) const {
  return GraphAccess::state(*this).reach_all({symbol}, "type()").front()->type;
}

const std::string& Graph::name() const { return GraphAccess::ir(*this).name; }
std::vector<Port> Graph::inputs() const { return ir::input_ports(GraphAccess::ir(*this)); }
std::vector<Port> Graph::outputs() const { return ir::output_ports(GraphAccess::ir(*this)); }
std::vector<NodeInfo> Graph::nodes() const { return ir::describe_nodes(GraphAccess::ir(*this)); }

}  // namespace troupe
