#include "graph/builder/builder.hpp"
#include "graph/ir/dims.hpp"
#include "graph/ir/term.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"
#include "troupe/training.hpp"

namespace troupe::losses {
namespace {

using ir::emit;
using ir::Term;

Symbol add_loss(Graph& graph, const char* name, Symbol values, Symbol targets,
                FunctionRef<Term(Term, Term)> formula) {
  GraphAccess::State& state = GraphAccess::state(graph);
  const ir::Edges given = state.reach_all({values, targets}, name);
  ir::Pen pen{state.innermost(), name};
  return all_or_nothing(pen.graph, [&] {
    return state.symbols({formula(pen(given[0]), pen(given[1])).edge()}).front();
  });
}

Term mean_of(Term terms) { return emit(ops::ReduceMean{.keepdims = false}, {terms}); }

/// Broadcasting would turn a mistake, such as [n, 1] against [n], into a wrong loss.
void require_targets(const char* name, Term targets, const std::optional<Shape>& wanted) {
  const std::optional<Shape>& given = targets.type().shape;
  require(!given || !wanted || ir::can_agree(*given, *wanted),
          "{}: the targets are {}, but must have the shape {}", name, targets.type(),
          wanted.value_or(Shape()));
}

/// For a loss whose targets are shaped like its values.
Symbol add_mean_loss(Graph& graph, const char* name, Symbol values, Symbol targets,
                     FunctionRef<Term(Term, Term)> formula) {
  return add_loss(graph, name, values, targets, [&](Term x, Term wanted) {
    require_targets(name, wanted, x.type().shape);
    return mean_of(formula(x, wanted.as(x.dtype()).reshaped_like(x)));
  });
}

Term distance(Term a, Term b) { return emit(ops::Abs{}, {a - b}); }

}  // namespace

Symbol cross_entropy(Graph& graph, Symbol scores, Symbol labels) {
  return add_loss(graph, "cross_entropy", scores, labels, [](Term x, Term given) {
    require(is_integer(given.dtype()), "cross_entropy: the labels are {}, but must be integers",
            given.type());
    if (x.type().shape && x.rank() > 0) {
      require_targets("cross_entropy", given, x.dims().slice(0, x.dims().rank() - 1));
    }
    const Term logarithms = emit(ops::LogSoftmax{}, {x});
    const Term one_each = emit(ops::Concat{}, {emit(ops::Shape{.end = -1}, {x}), x.integers({1})});
    const Term classes = emit(ops::Reshape{.allowzero = true}, {given.as(DType::int64), one_each});
    const Term counts = classes > -1;
    const Term picked = emit(ops::GatherElements{-1}, {logarithms, where(counts, classes, 0)});
    const ops::ReduceSum total{.keepdims = false};
    const Term count = emit(total, {counts.as(DType::int64)});
    return emit(total, {where(counts, picked, 0)}) /
           (-emit(ops::Max{}, {count, count.number(1)})).as(x.dtype());
  });
}

Symbol binary_cross_entropy(Graph& graph, Symbol logits, Symbol targets) {
  return add_mean_loss(graph, "binary_cross_entropy", logits, targets,
                       [](Term x, Term wanted) { return emit(ops::Softplus{}, {x}) - x * wanted; });
}

Symbol kl_divergence(Graph& graph, Symbol scores, Symbol targets) {
  return add_mean_loss(graph, "kl_divergence", scores, targets, [](Term x, Term wanted) {
    const Term counts = wanted > 0;
    const Term gap = emit(ops::Log{}, {where(counts, wanted, 1)}) - emit(ops::LogSoftmax{}, {x});
    return emit(ops::ReduceSum{}, {where(counts, wanted * gap, 0), x.integers({-1})});
  });
}

Symbol mean_squared_error(Graph& graph, Symbol values, Symbol targets) {
  return add_mean_loss(graph, "mean_squared_error", values, targets, [](Term x, Term wanted) {
    return emit(ops::Pow{}, {x - wanted, x.number(2)});
  });
}

Symbol mean_absolute_error(Graph& graph, Symbol values, Symbol targets) {
  return add_mean_loss(graph, "mean_absolute_error", values, targets, &distance);
}

Symbol huber(Graph& graph, Symbol values, Symbol targets, float delta) {
  require(delta > 0, "huber: delta is {}, but must be positive", delta);
  return add_mean_loss(graph, "huber", values, targets, [delta](Term x, Term wanted) {
    const Term error = distance(x, wanted);
    return where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta));
  });
}

}  // namespace troupe::losses
