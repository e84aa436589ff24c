#include "kernels/cuda/ops/reductions.hpp"

#include <limits>

#include "graph/ir/gradient_ops.hpp"
#include "graph/ops/math/reductions.hpp"
#include "kernels/copy.hpp"
#include "kernels/cuda/libraries.hpp"
#include "kernels/cuda/map.hpp"
#include "kernels/cuda/ops/indexing.hpp"
#include "kernels/cuda/ops/segments.hpp"
#include "kernels/cuda/registry.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {
namespace {

using ops::Reducer;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Runs one of CUB's algorithms along the last axis of a contiguous tensor.
void along_rows(const Context& context, const Shape& shape,
                FunctionRef<cudaError_t(Segments&)> algorithm) {
  Stream::of(context).call([&](Libraries& libraries) {
    Segments segments{shape.element_count() / shape.back(), shape.back(), libraries.stream()};
    cudaGetLastError();  // CUB would fail with any error that the application left on this thread.
    check(algorithm(segments));
    const BufferRef workspace = context.offload->allocate(std::max<std::size_t>(segments.bytes, 1));
    segments.workspace = workspace->data();
    check(algorithm(segments));
  });
}

Shape with_last(Shape shape, std::int64_t length) {
  shape[shape.rank() - 1] = length;
  return shape;
}

/// Leaves the last axis of a contiguous tensor with one element. A block of threads takes each
/// piece, so a long row goes in rounds.
Tensor reduce_rows(const Context& context, Combine combine, Tensor rows) {
  constexpr std::int64_t piece = 8192;
  while (rows.shape().back() > 1) {
    const Tensor pieces = context.allocate(
        rows.dtype(), with_last(rows.shape(), (rows.shape().back() + piece - 1) / piece));
    along_rows(context, rows.shape(), [&](Segments& segments) {
      return dispatch(TypeList<float, double, std::int64_t>{}, rows.dtype(), [&]<class T>() {
        return reduce_pieces(segments, piece, combine, data_of<T>(rows), data_of<T>(pieces));
      });
    });
    rows = pieces;
  }
  return rows;
}

/// A reducer as `finish(combine(term(x0)))`. `finish` has the number of terms as `x1`.
struct Recipe {
  Combine combine;
  std::string_view term;
  std::string_view finish;
  double of_nothing;
  bool needs_reals = false;
};

Recipe recipe_for(Reducer reducer) {
  using enum Combine;
  switch (reducer) {
    case Reducer::l1: return {add, "magnitude(x0)", "x0", 0};
    case Reducer::l2: return {max, "fabs(real(x0))", "x0", 0, true};
    case Reducer::log_sum: return {add, "x0", "log(x0)", -infinity, true};
    case Reducer::log_sum_exp: return {max, "x0", "x0", -infinity, true};
    case Reducer::max: return {max, "x0", "x0", -infinity};
    case Reducer::mean:
      return {add, "x0", "x0 / x1", std::numeric_limits<double>::quiet_NaN(), true};
    case Reducer::min: return {min, "x0", "x0", infinity};
    case Reducer::prod: return {mul, "x0", "x0", 1};
    case Reducer::sum_square: return {add, "wrapping(x0) * wrapping(x0)", "x0", 0};
    case Reducer::sum: break;
  }
  return {add, "x0", "x0", 0};
}

/// `formula` of one input, as a contiguous tensor, which is the input itself if that will do.
Tensor as_rows(const Context& context, DType dtype, std::string_view formula, const Tensor& x) {
  if (formula == "x0" && x.dtype() == dtype && x.is_contiguous()) return x;
  return map(context, context.allocate(dtype, x.shape()), formula, {x});
}

Tensor log_sum_exp(const Context& context, const Tensor& rows, const Tensor& peaks) {
  // The peak is taken out to avoid overflow, unless it is infinite and would leave NaN.
  const Tensor shifts = map(context, context.allocate(rows.dtype(), peaks.shape()),
                            "fabs(x0) == infinity<float>() ? 0 : x0", {peaks});
  const Tensor powers =
      map(context, context.allocate(rows.dtype(), rows.shape()), "exp(x0 - x1)", {rows, shifts});
  return map(context, shifts, "log(x0) + x1", {reduce_rows(context, Combine::add, powers), shifts});
}

Tensor euclidean_norm(const Context& context, const Tensor& rows, const Tensor& peaks) {
  // In units of the peak, no square overflows or underflows.
  const Tensor units = map(context, context.allocate(rows.dtype(), peaks.shape()),
                           "x0 == 0 || x0 == infinity<float>() ? 1 : x0", {peaks});
  const Tensor squares = map(context, context.allocate(rows.dtype(), rows.shape()),
                             "(x0 / x1) * (x0 / x1)", {rows, units});
  return map(context, units, "sqrt(x0) * x1", {reduce_rows(context, Combine::add, squares), units});
}

/// Integers are compared as int64.
bool fits_int64(const ir::Node& node) { return node.inputs[0]->type.dtype != DType::uint64; }

template <Reducer reducer>
void add_reducer(KernelRegistry& registry) {
  const auto step = [](Call& call) {
    const bool noop = call.op<ops::Reduce<reducer>>().noop_with_empty_axes;
    const ir::AxisSet axes = ir::reduced_axes(call.inference(), noop).value_or(0);
    call.set_output(0,
                    reshaped(call.context(), reduce(call.context(), reducer, call.input(0), axes),
                             call.output_shape()));
  };
  const bool keeps_range =
      reducer == Reducer::max || reducer == Reducer::min || reducer == Reducer::mean;
  registry.add<ops::Reduce<reducer>>(step)
      .only_if(fits_int64)
      .halves(keeps_range ? ir::Halves::follow : ir::Halves::never);
}

template <Reducer... reducers>
void add_reducers(KernelRegistry& registry) {
  (add_reducer<reducers>(registry), ...);
}

void sum_to(Call& call) {
  const Context& context = call.context();
  const Tensor& x = call.input(0);
  if (x.size() == 0) return clear(context, call.output());
  const ir::AxisSet axes = ir::summed_axes(x.shape(), call.output_shape());
  const bool is_done = x.size() == call.output_shape().element_count();
  call.set_output(0, reshaped(context, is_done ? x : reduce(context, Reducer::sum, x, axes),
                              call.output_shape()));
}

template <class Op>
void find_extremes(Call& call) {
  const Context& context = call.context();
  const Op& op = call.op<Op>();
  const std::size_t rank = call.input(0).rank();
  const Tensor x = transposed(call.input(0), AxesLast(ir::checked_axis(op.axis, rank), rank).there);
  const Tensor keys =
      map(context, context.allocate(DType::int64, x.shape()),
          std::is_same_v<Op, ops::ArgMax> ? "sort_key(x0)" : "reverse_sort_key(x0)", {x});
  const Tensor candidates =
      map(context, keys, "x0 == x1 ? x2 : x3",
          {keys, reduce_rows(context, Combine::max, keys), MapInput::place_along(rank - 1, rank),
           op.select_last_index ? 0 : x.shape().back()});
  const Tensor winners =
      reduce_rows(context, op.select_last_index ? Combine::max : Combine::min, candidates);
  call.set_output(0, reshaped(context, winners, call.output_shape()));
}

void top_k(Call& call) {
  const Context& context = call.context();
  const auto& op = call.op<ops::TopK>();
  const std::size_t rank = call.input(0).rank();
  const std::size_t axis = ir::checked_axis(op.axis, rank);
  const AxesLast order(axis, rank);
  const Tensor x = transposed(call.input(0), order.there);
  if (x.size() > std::numeric_limits<int>::max()) {
    fail(ErrorCode::unsupported, "it has {} elements, but a GPU sorts fewer than 2^31", x.size());
  }
  const auto fresh = [&] { return context.allocate(DType::int64, x.shape()); };
  const Tensor keys = map(context, fresh(), op.largest ? "~sort_key(x0)" : "sort_key(x0)", {x});
  const Tensor places = map(context, fresh(), "x0", {MapInput::place_along(rank - 1, rank)});
  const Tensor sorted_keys = fresh();
  const Tensor ranking = fresh();
  along_rows(context, x.shape(), [&](Segments& segments) {
    using Int = std::int64_t;
    return sort_rows(segments, data_of<Int>(keys), data_of<Int>(sorted_keys), data_of<Int>(places),
                     data_of<Int>(ranking));
  });
  const Tensor best = narrow(transposed(ranking, order.back), axis, 0, call.output_shape()[axis]);
  gather_elements(context, call.input(0), best, axis, call.output());
  call.set_output(1, best);
}

void cumulative_sum(Call& call) {
  const Context& context = call.context();
  const auto& op = call.op<ops::CumSum>();
  const std::size_t last = call.input(0).rank() - 1;
  const AxesLast order(ir::checked_axis(call.inference().integer(1).value_or(0), last + 1),
                       last + 1);
  const auto in_order_of_summing = [&](const Tensor& tensor) {
    const Tensor rows = transposed(tensor, order.there);
    const std::int64_t step = rows.strides().back();
    return op.reverse ? view(rows, rows.shape(), with_last(rows.strides(), -step),
                             (rows.shape().back() - 1) * step)
                      : rows;
  };
  const DType total = is_integer(call.output_dtype()) ? DType::uint64 : DType::float64;
  const Tensor terms = as_rows(context, total, "x0", in_order_of_summing(call.input(0)));
  const Tensor sums = context.allocate(total, terms.shape());
  along_rows(context, terms.shape(), [&](Segments& segments) {
    return dispatch(TypeList<double, std::uint64_t>{}, total, [&]<class T>() {
      return scan_rows(segments, data_of<T>(terms), data_of<T>(sums));
    });
  });
  const Tensor y = in_order_of_summing(call.output());
  const std::int64_t shift = op.exclusive ? 1 : 0;
  const std::int64_t rest = y.shape().back() - shift;
  clear(context, narrow(y, last, 0, shift));
  copy(context, narrow(sums, last, 0, rest), narrow(y, last, shift, rest));
}

}  // namespace

AxesLast::AxesLast(ir::AxisSet axes, std::size_t rank) : back(Shape::filled(rank, 0)) {
  for (const bool wanted : {false, true}) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (axes[axis] != wanted) continue;
      back[axis] = static_cast<std::int64_t>(there.rank());
      there.push_back(static_cast<std::int64_t>(axis));
    }
  }
}

Tensor reduce(const Context& context, Reducer reducer, const Tensor& x, ir::AxisSet axes) {
  const Recipe recipe = recipe_for(reducer);
  const Shape shape = ir::reduced_shape(x.shape(), axes);
  if (x.size() == 0) {
    const bool is_false = x.dtype() == DType::boolean && reducer == Reducer::max;
    const Tensor result = context.allocate(x.dtype(), shape);
    copy(context, Tensor::scalar(is_false ? 0 : recipe.of_nothing), result);
    return result;
  }

  const DType of_integers = recipe.needs_reals ? DType::float64 : DType::int64;
  const DType total = dtypes::floats.contains(x.dtype()) ? widened(x.dtype()) : of_integers;
  const std::int64_t count = x.size() / shape.element_count();
  const Tensor terms =
      as_rows(context, total, recipe.term, transposed(x, AxesLast(axes, x.rank()).there));
  const Tensor rows = reshaped(context, terms, {shape.element_count(), count});
  Tensor combined = reduce_rows(context, recipe.combine, rows);
  if (reducer == Reducer::l2) combined = euclidean_norm(context, rows, combined);
  if (reducer == Reducer::log_sum_exp) combined = log_sum_exp(context, rows, combined);
  combined = reshaped(context, combined, shape);
  if (recipe.finish == "x0") return converted(context, combined, x.dtype());
  return map(context, context.allocate(x.dtype(), shape), recipe.finish, {combined, count});
}

void add_reduction_kernels(KernelRegistry& registry) {
  add_reducers<Reducer::l1, Reducer::l2, Reducer::log_sum, Reducer::log_sum_exp, Reducer::max,
               Reducer::mean, Reducer::min, Reducer::prod, Reducer::sum, Reducer::sum_square>(
      registry);
  registry.add<ops::SumTo>(sum_to).halves(ir::Halves::never);
  registry.add<ops::ArgMax>(find_extremes<ops::ArgMax>).only_if(fits_int64);
  registry.add<ops::ArgMin>(find_extremes<ops::ArgMin>).only_if(fits_int64);
  registry.add<ops::TopK>(top_k).only_if(fits_int64);
  registry.add<ops::CumSum>(cumulative_sum).halves(ir::Halves::never);
}

}  // namespace troupe::kernels::cuda
