// The builder's control flow.

#include <algorithm>

#include "graph/builder/builder.hpp"
#include "graph/ir/copier.hpp"
#include "graph/ir/term.hpp"
#include "support/fail.hpp"
#include "troupe/runtime.hpp"

namespace troupe {
namespace {

using ops::Loop;

/// One control-flow node, while its lambdas run.
class Construction {
 public:
  Construction(const Graph& graph, std::string_view kind, std::string name)
      : state_(GraphAccess::state(graph)),
        outer_(state_.innermost()),
        name_(name.empty() ? fmt::format("{}_{}", kind, outer_.nodes.size()) : std::move(name)),
        title_(fmt::format("{} {}", kind, in_quotes(name_))) {
    ir::check_nesting(static_cast<int>(state_.open.size()) + 1, name_);
  }

  ir::Graph& outer() const { return outer_; }
  const std::string& name() const { return name_; }

  void check(bool holds, std::string_view fault) const { require(holds, "{}: {}", title_, fault); }
  ir::Edges reach(const Symbols& symbols) const { return state_.reach_all(symbols, title_); }

  /// Runs `write`, whose nodes go into `body`. It takes the symbols of the body's parameters, and
  /// gives the body's results.
  template <class Write>
  ir::Edges write_in(ir::Body& body, const Write& write) const {
    const std::uint64_t serial = state_.add_scope();
    state_.body_owners.emplace(serial, name_);
    state_.open.push_back({serial, &body});
    try {
      ir::Edges results = reach(write(state_.symbols(body.parameters())));
      state_.open.pop_back();
      return results;
    } catch (...) {
      state_.open.pop_back();
      throw;
    }
  }

  /// The results of a loop's body, in the order of its outputs. It tells `loop` of the steps.
  Symbols results_of(LoopValues values, Loop& loop) const {
    check(
        values.states.size() == loop.carried,
        fmt::format("it has {} states, but its body gives {}", loop.carried, values.states.size()));
    loop.stacked.resize(values.outputs.size());
    values.states.insert(values.states.end(), values.outputs.begin(), values.outputs.end());
    return std::move(values.states);
  }

  /// The node would check this too, but only after a condition had tripped over it.
  void check_states(const ir::Edges& first, const ir::Edges& next) const try {
    for (std::size_t index = 0; index < first.size(); ++index) {
      ir::require_same_state(index, first[index]->type, next[index]->type);
    }
  } catch (const Error& error) {
    check(false, error.what());
  }

  int window(int given) const {
    check(given >= 0 && given <= CompileOptions::max_loop_window,
          fmt::format("its window is {}, but must be from 1 to {}, or 0 for the default", given,
                      CompileOptions::max_loop_window));
    return given;
  }

  Symbols add(const ir::ControlNode& node) const {
    const int depth = static_cast<int>(state_.open.size()) + node.op.depth();
    ir::check_nesting(depth, name_);
    return state_.symbols(node.add_to({outer_, name_}));
  }

  LoopValues add_loop(ir::Body body, const Loop& loop, ir::Edges own_inputs) const {
    const Symbols results = add(std::move(body).to_loop(loop, std::move(own_inputs)));
    const auto stacks = results.begin() + static_cast<std::ptrdiff_t>(loop.carried);
    return {{stacks, results.end()}, {results.begin(), stacks}};
  }

 private:
  GraphAccess::State& state_;
  ir::Graph& outer_;
  std::string name_;
  std::string title_;
};

ir::Edges joined(ir::Edges first, const ir::Edges& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Symbols part_of(const Symbols& symbols, std::size_t first, std::size_t count) {
  const auto part = std::span(symbols).subspan(first, count);
  return {part.begin(), part.end()};
}

/// A loop's condition. It is written once, as a body, and then applied both to the first states and
/// at the end of each iteration.
class Condition {
 public:
  Condition(const Construction& node, const Loop& loop, const ir::Edges& own_inputs,
            const Graph::LoopCondition& write)
      : name_(node.name()) {
    ir::Body body(node.outer(), loop, own_inputs);
    body.add_output(node.write_in(body,
                                  [&](const Symbols& parameters) {
                                    return Symbols{write(part_of(parameters, 1, loop.carried))};
                                  })
                        .front());
    graph_ = std::move(body).close(captured_);
  }

  ir::Edge* before_loop(ir::Graph& outer, const ir::Edges& states) const {
    return apply({outer, name_ + '/'}, joined(states, captured_));
  }

  /// Nothing reads the result in the last iteration that `limit` allows. A condition that could be
  /// seen to have run all the same, by its effects or by never ending, is kept from running then.
  ir::Edge* after_step(ir::Body& body, const ir::Edges& states, std::int64_t limit) const {
    const ir::Edges arguments = joined(states, body.capture(captured_));
    const ir::Op as_node(ops::If{}, {graph_});
    const auto is_opaque = [](const ir::Node& node) { return node.op.traits().opaque; };
    if (!as_node.is_effectful() && as_node.depth() == 1 &&
        std::ranges::none_of(graph_->nodes, is_opaque)) {
      return apply({body.graph()}, arguments);
    }

    ir::Body then(body.graph());
    ir::Edge* const verdict = apply({then.graph()}, then.capture(arguments));
    then.add_output(verdict);
    ir::Body otherwise(body.graph());
    const DType dtype = ir::is_unknown(verdict->type) ? DType::boolean : verdict->type.dtype;
    otherwise.add_output(otherwise.graph().add_constant(Tensor::zeros(dtype, {})));

    ir::Pen pen{body.graph(), "has_room"};
    const ir::Term has_room = pen(body.parameters()[0]) < pen.constant(Tensor::scalar(limit - 1));
    return ir::Body::to_if(has_room.edge(), std::move(then), std::move(otherwise))
        .add_to({body.graph(), "condition"})
        .front();
  }

 private:
  ir::Edge* apply(ir::Pen pen, const ir::Edges& arguments) const {
    return ir::Copier(std::move(pen)).splice(*graph_, joined({nullptr}, arguments)).front();
  }

  std::string name_;
  std::shared_ptr<const ir::Graph> graph_;
  ir::Edges captured_;
};

}  // namespace

LoopValues Graph::foreach (const Symbols& data, const Symbols& states, const ForeachBody& body,
                           ForeachOptions options) {
  const Construction node(*this, "foreach", std::move(options.name));
  node.check(body != nullptr, "its body is empty");
  node.check(!data.empty(), "it needs at least one data input");
  Loop loop{.carried = states.size(),
            .scanned = std::vector<Loop::Direction>(data.size()),
            .keeps_shapes = true,
            .slices_keep_a_dimension = true,
            .window = node.window(options.window)};
  const ir::Edges inputs = joined(joined({nullptr, nullptr}, node.reach(states)), node.reach(data));

  ir::Body inner(node.outer(), loop, inputs);
  const auto write = [&](const Symbols& parameters) {
    return node.results_of(body(part_of(parameters, 1 + states.size(), data.size()),
                                part_of(parameters, 1, states.size())),
                           loop);
  };
  inner.add_outputs(node.write_in(inner, write));
  return node.add_loop(std::move(inner), loop, inputs);
}

LoopValues Graph::while_loop(const Symbols& states, const LoopCondition& condition,
                             const WhileBody& body, WhileOptions options) {
  const Construction node(*this, "while_loop", std::move(options.name));
  node.check(condition != nullptr && body != nullptr, "its condition or its body is empty");
  node.check(!states.empty(), "it needs at least one state");
  node.check(options.max_iterations >= 1,
             fmt::format("max_iterations is {}, but must be at least 1", options.max_iterations));
  Loop loop{.carried = states.size(), .body_decides = true, .window = node.window(options.window)};
  const ir::Edges first = node.reach(states);
  ir::Edge* const limit = node.outer().add_constant(Tensor::scalar(options.max_iterations));
  ir::Edges inputs = joined({limit, nullptr}, first);

  const Condition test(node, loop, inputs, condition);
  ir::Body inner(node.outer(), loop, inputs);
  ir::Edges results = node.write_in(inner, [&](const Symbols& parameters) {
    return node.results_of(body(part_of(parameters, 1, states.size())), loop);
  });
  inner.add_outputs(results);
  for (Loop::Direction& stack : loop.stacked) stack.pads = options.pad;
  results.resize(states.size());
  node.check_states(first, results);
  inner.add_output(test.after_step(inner, results, options.max_iterations));

  return all_or_nothing(node.outer(), [&] {
    inputs[Loop::condition_input] = test.before_loop(node.outer(), first);
    return node.add_loop(std::move(inner), loop, inputs);
  });
}

Symbols Graph::cond(Symbol condition, const Branch& then, const Branch& otherwise,
                    std::string name) {
  const Construction node(*this, "cond", std::move(name));
  node.check(then != nullptr && otherwise != nullptr, "a branch is empty");
  ir::Edge* const verdict = node.reach({condition}).front();
  const auto branch = [&](const Branch& write) {
    ir::Body body(node.outer());
    body.add_outputs(node.write_in(body, [&](const Symbols&) { return write(); }));
    return body;
  };
  ir::Body first = branch(then);
  return node.add(ir::Body::to_if(verdict, std::move(first), branch(otherwise)));
}

void Graph::callback(Callback function, const Symbols& inputs, std::string name) {
  require(function != nullptr, "the callback is empty");
  const auto returns_nothing = [function = std::move(function)](const std::vector<Value>& values) {
    function(values);
    return std::vector<Tensor>();
  };
  callback(returns_nothing, inputs, std::vector<Type>(), std::move(name));
}

Symbols Graph::callback(Function function, const Symbols& inputs, std::vector<Type> results,
                        std::string name) {
  require(function != nullptr, "the callback is empty");
  for (const Type& type : results) {
    require(type.kind == Value::Kind::tensor && type.dtype != DType::undefined && !type.optional,
            "a callback can return only tensors of a known dtype, and not {}", to_string(type));
  }
  State& state = GraphAccess::state(*this);
  const ir::Edges operands = state.reach_all(inputs, "a callback");
  const std::size_t count = results.size();
  const ir::Op op(ops::Callback{std::move(function), std::move(results)});
  return state.symbols(ir::Pen{state.innermost(), std::move(name)}.add(op, operands, count));
}

}  // namespace troupe
