#pragma once

// Shorthand for graphs with control flow.

#include <limits>

#include "tests/support/support.hpp"

namespace troupe::test {

inline constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();

inline Tensor number(std::int64_t value) { return Tensor::scalar(value); }
inline Symbol number(Graph& graph, std::int64_t value) { return graph.constant(number(value)); }
inline Symbol number_input(Graph& graph, std::string name) {
  return graph.input(std::move(name), DType::int64, {});
}

/// A `while_loop` whose first state counts from 0 up to `end`. `body` gets the count apart from the
/// other states, and what it gives is returned without the count.
inline LoopValues count_up(Graph& graph, Symbol end, Symbols states, const WhileOptions& options,
                           const std::function<LoopValues(Symbol, const Symbols&)>& body) {
  states.insert(states.begin(), number(graph, 0));
  LoopValues results = graph.while_loop(
      states, [&](const Symbols& now) { return graph.add(ops::Less{}, now[0], end); },
      [&](const Symbols& now) {
        LoopValues next = body(now[0], {now.begin() + 1, now.end()});
        next.states.insert(next.states.begin(), graph.add(ops::Add{}, now[0], number(graph, 1)));
        return next;
      },
      options);
  results.states.erase(results.states.begin());
  return results;
}

/// Adds a callback that appends its input, one integer, to `log`.
inline void note_in_log(Graph& graph, Symbol value, std::vector<std::int64_t>& log) {
  graph.callback(
      [&log](const std::vector<Value>& inputs) {
        log.push_back(inputs[0].tensor().item<std::int64_t>());
      },
      {value});
}

/// Ten times `index`, which must be below 3, by a node named "pick".
inline Symbol pick(Graph& graph, Symbol index) {
  const Symbol table = graph.constant(integers({0, 10, 20}));
  return graph.add_node(ops::Gather{}, {table, index}, {.name = "pick"}).front();
}

}  // namespace troupe::test
