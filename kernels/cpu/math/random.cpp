#include "troupe/ops/random.hpp"

#include <atomic>
#include <bit>
#include <random>

#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {
namespace {

double draw(const ops::RandomUniformLike& op, std::mt19937_64& generator, bool is_wide) {
  // With no more digits than the result has, so that rounding cannot reach the bound.
  const int digits = is_wide ? 53 : 24;
  return op.low + (double{op.high} - op.low) *
                      std::ldexp(static_cast<double>(generator() >> (64 - digits)), -digits);
}

double draw(const ops::RandomNormalLike& op, std::mt19937_64& generator, bool /*is_wide*/) {
  return op.mean + op.scale * std::normal_distribution<double>()(generator);
}

/// All the frames of a model count their calls together, and each call has a series of its own.
template <class Op>
Kernel build_draws(Blueprint& blueprint) {
  const Op& op = blueprint.op<Op>();
  const std::uint32_t seed =
      op.seed == ops::no_seed ? std::random_device()() : std::bit_cast<std::uint32_t>(op.seed);
  Step step = [op, seed, calls = std::make_shared<std::atomic<std::uint64_t>>()](Call& call) {
    const std::uint64_t number = (*calls)++;
    std::seed_seq seeds{std::uint64_t{seed}, number, number >> 32U};
    std::mt19937_64 generator(seeds);
    const Tensor y = call.context().allocate(DType::float64, call.output_shape());
    for (double& value : std::span(data_of<double>(y), y.size())) {
      value = draw(op, generator, call.output_dtype() == DType::float64);
    }
    call.set_output(0, y);
  };
  return [step = std::move(step)](Call& /*call*/) { return step; };
}

}  // namespace

void add_random_kernels(KernelRegistry& registry) {
  registry.add_built<ops::RandomNormalLike>(build_draws<ops::RandomNormalLike>);
  registry.add_built<ops::RandomUniformLike>(build_draws<ops::RandomUniformLike>);
}

}  // namespace troupe::kernels::cpu
