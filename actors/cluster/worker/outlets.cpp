#include "actors/cluster/worker/outlets.hpp"

#include <bit>

#include "actors/model/signature.hpp"
#include "graph/cpu/passes.hpp"
#include "kernels/cache.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// Whether rounding would turn a finite element into an infinity.
bool overflows(std::span<const float> values, DType halves) {
  const auto largest =
      std::bit_cast<std::uint32_t>(halves == DType::float16 ? 65504.F : 0x1.FEp127F);
  const auto infinity = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::infinity());
  std::uint32_t count = 0;
  for (const float value : values) {
    const std::uint32_t size = std::bit_cast<std::uint32_t>(value) & ~(1U << 31U);
    count |= static_cast<std::uint32_t>(size - largest - 1 < infinity - largest - 1);
  }
  return count != 0;
}

bool keeps(const protocol::Keeping& keeping, std::uint32_t result) {
  return std::ranges::binary_search(keeping.results, result);
}

}  // namespace

Outlets::Outlets(const protocol::Load& load, const Signature& signature, RuntimeCore& runtime)
    : runtime_(runtime),
      halves_(ir::halves_for(load.precision)),
      results_(load.results),
      forwards_(load.forwards) {
  for (const Port& port : signature.outputs) {
    const std::optional<ir::Cache>& cache = signature.cache_of(outlets_.size());
    outlets_.push_back({port.type.dtype, cache ? std::optional(cache->dtype) : std::nullopt});
  }
  for (const std::uint32_t output : load.narrowed)
    outlets_[wire::Reader::checked(output, outlets_.size())].is_narrowed = true;
  for (const auto [from, to] : results_) wire::Reader::checked(from, outlets_.size());
}

std::vector<bool> Outlets::caches_for(const protocol::Keeping& keeping) const {
  std::vector<bool> caches(keeping.results.empty() ? 0 : outlets_.size());
  for (const auto [from, to] : results_) {
    if (keeps(keeping, to) && outlets_[from].cache) caches[from] = true;
  }
  return caches;
}

Yield Outlets::sort(const Result& result, const protocol::Keeping& keeping) const try {
  Yield yield;
  for (const NamedValue& output : result.outputs()) yield.outputs.push_back(output.value);
  const auto leaving = [&](std::uint32_t output) -> Value {
    const Value& value = yield.outputs[wire::Reader::checked(output, outlets_.size())];
    return value.is_tensor() ? for_sending(runtime_, value.tensor(), outlets_[output].dtype)
                             : value;
  };

  for (const auto [from, to] : results_) {
    const Value& value = yield.outputs[from];
    const bool stays = keeps(keeping, to) && value.is_tensor();
    if (!stays || keeping.is_snapshot) yield.results.push_back({to, leaving(from)});
    if (!stays) continue;
    const auto [dtype, cache, is_narrowed] = outlets_[from];
    yield.kept.push_back(
        {to, cache ? kernels::start_cache(value.tensor().cast(*cache)) : value.tensor(), dtype});
  }
  for (const protocol::Forward& forward : forwards_) {
    std::vector<protocol::Slot>& slots = yield.forwarded.emplace_back();
    for (const auto [from, to] : forward.handovers) {
      const Value value = leaving(from);
      slots.push_back(outlets_[from].is_narrowed && !forward.is_deposit
                          ? fed(to, value)
                          : protocol::Slot{to, value});
    }
  }
  return yield;
} catch (...) {
  return {.error = current_error()};
}

protocol::Slot Outlets::fed(std::uint32_t number, const Value& value) const {
  if (halves_ == DType::undefined || overflows(value.tensor().values<float>(), halves_))
    return {number, value};
  return {number, kernels::converted(runtime_.cpu().context(), value.tensor(), halves_), true};
}

Tensor for_sending(RuntimeCore& runtime, const Tensor& tensor, DType dtype) {
  return runtime.transfer(tensor, Device()).cast(dtype).contiguous();
}

void widen(RuntimeCore& runtime, std::span<protocol::Slot> slots) {
  for (protocol::Slot& slot : slots) {
    if (!slot.is_narrowed) continue;
    const Tensor& narrow = slot.value.tensor();
    require(dtypes::halves.contains(narrow.dtype()), "{} has no 16 bits", narrow.dtype());
    slot.value = kernels::converted(runtime.cpu().context(), narrow, DType::float32);
  }
}

}  // namespace troupe::actors
