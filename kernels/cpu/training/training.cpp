// Small kernels that gradients and training steps need.

#include "graph/ops/layers/training.hpp"

#include "graph/ir/ir.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/dropout.hpp"
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/sparse.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {
namespace {

void record(Call& call) {
  Value tape = call.take(0);
  ValueAccess::edit_tape(tape).push_back(call.value(1));
  call.set_output(0, std::move(tape));
}

void recall(Call& call) {
  const std::vector<Value>& tape = ValueAccess::tape(call.value(0));
  const auto position = call.input(1).item<std::int64_t>();
  require(position >= 0 && position < std::ssize(tape), "the tape has no value {}", position);
  const Type wanted = ir::recalled_type(call.op<ops::Recall>());
  const Type found = Type::of(tape[position]);
  require(ir::is_of_type(found, wanted), "the tape holds {}, but must hold {}", found, wanted);
  call.set_output(0, tape[position]);
}

/// The last step of SplitMix64. `formulas.cuh` has it too, so that a GPU drops the same elements.
std::uint64_t scrambled(std::uint64_t bits) {
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EB;
  return bits ^ bits >> 31U;
}

void dropout_mask(Call& call) {
  const DropoutRule rule(to_doubles(call.input(2)).front());
  const std::uint64_t start =
      scrambled(call.input(0).item<std::int64_t>()) +
      DropoutRule::stride * call.input(1).item<std::int64_t>() * row_length(call.output_shape());
  const Tensor mask =
      call.context().allocate(accumulator_of(call.output_dtype()), call.output_shape());
  dispatch(FloatTypes{}, mask.dtype(), [&]<class T>() {
    const std::array<T, 2> factors{0, static_cast<T>(rule.factor)};
    call.context().for_each(mask.size(), 8, [&](std::int64_t at) {
      const std::uint64_t draw = scrambled(start + at * DropoutRule::stride) >> 32U;
      data_of<T>(mask)[at] = factors[std::cmp_greater_equal(draw, rule.least_kept) ? 1 : 0];
    });
  });
  call.set_output(0, mask);
}

}  // namespace

void add_training_kernels(KernelRegistry& registry) {
  registry.add<ops::NewTape>([](Call& call) { call.set_output(0, ValueAccess::tape_of({})); });
  registry.add<ops::Record>(record);
  registry.add<ops::Recall>(recall);
  registry.add<ops::DropoutMask>(dropout_mask);
}

}  // namespace troupe::kernels::cpu
