// Imperative control flow, as that of a graph.

#include "actors/imperative/tracing.hpp"

namespace troupe {
namespace {

using actors::Tracing;

/// Has `write` add a node. Inside a body it is one more of that body's; outside, it is issued.
template <class Write>
Arrays trace(const Array& home, const Write& write) {
  if (Tracing* const open = Tracing::current()) return open->arrays_of(write(*open));
  Tracing tracing(home);
  return tracing.run(write(tracing));
}

/// The same for a loop.
template <class Write>
LoopArrays trace_loop(const Array& home, const Write& write) {
  std::ptrdiff_t stacks = 0;
  const Arrays all = trace(home, [&](Tracing& tracing) {
    LoopValues values = write(tracing);
    stacks = std::ssize(values.outputs);
    values.outputs.insert(values.outputs.end(), values.states.begin(), values.states.end());
    return values.outputs;
  });
  return {{all.begin(), all.begin() + stacks}, {all.begin() + stacks, all.end()}};
}

LoopValues values_of(const LoopArrays& arrays, Tracing& tracing) {
  return {tracing.symbols_of(arrays.outputs), tracing.symbols_of(arrays.states)};
}

}  // namespace

LoopArrays foreach (const Arrays& data, const Arrays& states,
                    const std::function<LoopArrays(const Arrays&, const Arrays&)>& body,
                    const ForeachOptions& options) {
  require(!data.empty() && body != nullptr, "foreach needs a body and at least one data input");
  return trace_loop(data.front(), [&](Tracing& tracing) {
    const auto step = [&](const Symbols& slices, const Symbols& carried) {
      return values_of(body(tracing.arrays_of(slices), tracing.arrays_of(carried)), tracing);
    };
    return tracing.graph().foreach (tracing.symbols_of(data), tracing.symbols_of(states), step,
                                    options);
  });
}

LoopArrays while_loop(const Arrays& states, const std::function<Array(const Arrays&)>& condition,
                      const std::function<LoopArrays(const Arrays&)>& body,
                      const WhileOptions& options) {
  require(!states.empty() && condition != nullptr && body != nullptr,
          "while_loop needs a condition, a body and at least one state");
  return trace_loop(states.front(), [&](Tracing& tracing) {
    const auto test = [&](const Symbols& carried) {
      return tracing.symbols_of({condition(tracing.arrays_of(carried))}).front();
    };
    const auto step = [&](const Symbols& carried) {
      return values_of(body(tracing.arrays_of(carried)), tracing);
    };
    return tracing.graph().while_loop(tracing.symbols_of(states), test, step, options);
  });
}

Arrays cond(const Array& condition, const std::function<Arrays()>& then,
            const std::function<Arrays()>& otherwise, const std::string& name) {
  require(then != nullptr && otherwise != nullptr, "a branch of cond is empty");
  return trace(condition, [&](Tracing& tracing) {
    return tracing.graph().cond(
        tracing.symbols_of({condition}).front(), [&] { return tracing.symbols_of(then()); },
        [&] { return tracing.symbols_of(otherwise()); }, name);
  });
}

}  // namespace troupe
