// The optimisers' updates. A lazy one picks the rows that it changes, and updates those alone.

#include <cmath>

#include "graph/ops/layers/training.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "kernels/simd/simd.hpp"
#include "messaging/tensor/convert.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

using ir::UpdateInput;

ir::UpdateRule for_this_step(ir::UpdateRule rule, const Call& call) {
  rule.rate = to_doubles(call.input(UpdateInput::learning_rate)).front();
  rule.shrink = 1 - rule.rate * rule.direct_decay;
  if (!call.has(UpdateInput::step)) return rule;
  const auto step = call.input(UpdateInput::step).item<std::int64_t>();
  require(step >= 1, "step is {}, but counts from 1", step);
  const double deviation_bias = std::sqrt(1 - std::pow(rule.beta2, step));
  rule.rate *= deviation_bias / (1 - std::pow(rule.beta1, step));
  rule.epsilon *= deviation_bias;
  return rule;
}

/// Returns the new values of the weight and the states, written over any that nobody else holds.
std::vector<Tensor> updated(const Context& context, const ir::UpdateRule& rule,
                            const Tensor& gradient, std::span<const Tensor* const> old) {
  simd::UpdateRow row{data_of(gradient)};
  std::vector<Tensor> fresh;
  for (const Tensor* const before : old) {
    const Tensor& spare = fresh.empty() && !is_sole_owner(*before) ? gradient : *before;
    row.old[fresh.size()] = data_of(*before);
    fresh.push_back(is_sole_owner(spare) ? spare : context.allocate(spare.dtype(), spare.shape()));
    row.fresh[fresh.size() - 1] = data_of(fresh.back());
  }
  context.for_ranges(gradient.size(), 2, [&](std::int64_t first, std::int64_t last) {
    simd::UpdateRow part = row;
    part.first = first;
    part.last = last;
    simd::update(gradient.dtype(), rule, part);
  });
  return fresh;
}

void update_rows(Call& call, const ir::UpdateRule& rule, bool changes_only) {
  const Context& context = call.context();
  const SparseTensor& gradient = call.value(UpdateInput::gradient).sparse();
  std::vector<Tensor> rows;
  std::vector<const Tensor*> old;
  rows.reserve(call.output_count());
  for (std::size_t output = 0; output < call.output_count(); ++output) {
    const Value& whole = call.value(ir::updated_input(output));
    old.push_back(
        &rows.emplace_back(picked_rows(context, whole, positions_in(gradient.indices()))));
  }
  // Its parts may be shared with another sparse tensor, so they are never overwritten.
  const Tensor slopes = gradient.data();
  rows = updated(context, rule, slopes, old);
  for (std::size_t output = 0; output < rows.size(); ++output) {
    const SparseTensor changes =
        SparseAccess::trusted(gradient.shape(), std::move(rows[output]), gradient.indices());
    call.set_output(
        output,
        changes_only ? changes : with_rows(context, call.take(ir::updated_input(output)), changes));
  }
}

void update_all(Call& call, const ir::UpdateRule& rule) {
  const Context& context = call.context();
  std::array<Tensor, UpdateInput::step> made_dense;
  const auto dense = [&](std::size_t input) -> const Tensor* {
    if (call.has(input)) return &call.input(input);
    return &(made_dense[input] = densified(call.value(input).sparse(), context.memory));
  };
  std::vector<const Tensor*> old;
  for (std::size_t output = 0; output < call.output_count(); ++output) {
    old.push_back(dense(ir::updated_input(output)));
  }
  const std::vector<Tensor> fresh = updated(context, rule, *dense(UpdateInput::gradient), old);
  for (std::size_t output = 0; output < fresh.size(); ++output) {
    call.set_output(output, call.has(ir::updated_input(output))
                                ? Value(fresh[output])
                                : sparsified(Storage::row_sparse, fresh[output], context.memory));
  }
}

template <class Op>
void update(Call& call) {
  const Op& op = call.op<Op>();
  const ir::UpdateRule rule = for_this_step(ir::UpdateRule::of(op), call);
  ir::is_lazy(op.update, call.inference()) ? update_rows(call, rule, op.update.changes_only)
                                           : update_all(call, rule);
}

}  // namespace

void add_update_kernels(KernelRegistry& registry) {
  registry.add<ops::SgdUpdate>(update<ops::SgdUpdate>);
  registry.add<ops::AdamUpdate>(update<ops::AdamUpdate>);
  registry.add<ops::AdaGradUpdate>(update<ops::AdaGradUpdate>);
}

}  // namespace troupe::kernels::cpu
