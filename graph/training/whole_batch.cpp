#include "graph/training/whole_batch.hpp"

#include "graph/ir/gradient_ops.hpp"
#include "troupe/ops.hpp"

namespace troupe::ir {
namespace {

/// In a dtype that workers can add without loss.
Term summable(Term x) {
  return x.as(is_floating(x.dtype()) ? accumulator_of(x.dtype()) : DType::float64);
}

}  // namespace

Term WholeBatch::sum_over_workers(Term part, const ShareOfBatch& share) {
  const std::int64_t tag = std::exchange(next_tag_, next_tag_ + 2);
  return emit(ops::AllReduce{tag}, {where(share.fraction > 0, part, 0)});
}

Term WholeBatch::mean_over_workers(Term mean, const ShareOfBatch& share) {
  return sum_over_workers(mean * share.fraction.as(mean.dtype()), share);
}

bool WholeBatch::can_reduce(const Node& node) {
  return node.op.is<ops::ReduceSum, ops::ReduceSumSquare, ops::ReduceL1>() ||
         (node.op.is<ops::ReduceMean, ops::ReduceL2>() && is_floating(node.outputs[0]->type.dtype));
}

Term WholeBatch::reduce(const Node& node, const Terms& inputs, const ShareOfBatch& share) {
  Terms wide = inputs;
  wide[0] = summable(inputs[0]);
  const auto own_part = [&] { return emit(node.op, wide, 1).front(); };
  Term whole;
  if (node.op.is<ops::ReduceMean>()) {
    whole = mean_over_workers(own_part(), share);
  } else if (node.op.is<ops::ReduceL2>()) {
    const auto& op = node.op.as<ops::ReduceL2>();
    const ops::ReduceSumSquare squares{op.keepdims, op.noop_with_empty_axes};
    whole = square_root(sum_over_workers(emit(squares, wide), share));
  } else {
    whole = sum_over_workers(node.op.is<ops::Cast>() ? wide[0] : own_part(), share);
  }
  return whole.as(node.outputs[0]->type.dtype);
}

Terms WholeBatch::batch_norm(const ops::BatchNormalization& op, const Terms& inputs,
                             const ShareOfBatch& share) {
  const Term x = summable(inputs[0]);
  const Term all_but_channels = x.list({0, x.axes_from(2)});
  const auto mean_of = [&](Term values) {
    return mean_over_workers(emit(ops::ReduceMean{.keepdims = false}, {values, all_but_channels}),
                             share);
  };
  const Term mean = mean_of(x);
  const Term centred = x - mean.along(1, x);
  const Term variance = mean_of(centred * centred);
  const Term factor = inputs[1].as(x.dtype()) / square_root(variance + op.epsilon);
  const Term y = centred * factor.along(1, x) + inputs[2].as(x.dtype()).along(1, x);

  const auto running = [&](Term old, Term current) {
    return old * op.momentum + current.as(old.dtype()) * (1 - op.momentum);
  };
  return {y.as(inputs[0].dtype()), running(inputs[3], mean), running(inputs[4], variance),
          mean.as(inputs[3].dtype()), variance.as(inputs[4].dtype())};
}

Term WholeBatch::dropout_mask(Term x, std::int64_t axis, Term key, Term ratio,
                              const ShareOfBatch& share) {
  const ops::DropoutMask op{x.dtype()};
  const Term length = x.length(axis);
  const Term per_example = length / share.rows;
  const Term start = share.first_row * per_example;
  if (axis == 0) return emit(op, {key, start, ratio, x.shape()});
  const Term whole_shape =
      x.list({x.shape(0, axis), share.all_rows * per_example, x.shape(axis + 1)});
  return emit(op, {key, key.number(0), ratio, whole_shape})
      .sliced(axis, start, start + length)
      .reshaped_like(x);
}

}  // namespace troupe::ir
