#include "actors/model/signature.hpp"

#include <algorithm>

#include "graph/ir/describe.hpp"
#include "kernels/cache.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

bool is_narrow_cache(const Port& port, const Value& value) {
  return port.type.dtype == DType::float32 && value.is_tensor() &&
         kernels::is_cache(value.tensor()) && dtypes::halves.contains(value.tensor().dtype());
}

}  // namespace

Signature::Signature(const ir::Graph& graph, Device device)
    : inputs(ir::input_ports(graph)),
      outputs(ir::output_ports(graph)),
      actors(ir::describe_nodes(graph, device)),
      device_(device) {
  for (const ir::Terminal& input : graph.inputs) {
    input_numbers_.emplace(input.port.name, input_defaults_.size());
    input_defaults_.push_back(input.fallback ? input.fallback->load() : Tensor());
  }
  narrow_dtypes_.resize(inputs.size());
  caches_.resize(outputs.size());
  for (std::size_t index = 0; index < outputs.size() && device.kind == Device::Kind::cpu; ++index) {
    const std::optional<ir::Cache> cache = ir::cache_behind(graph, index);
    if (!cache || cache->dtype != graph.outputs[index].edge->type.dtype) continue;
    const bool is_narrow = ir::is_narrow_cache(graph.outputs[index]);
    if (is_narrow) narrow_dtypes_[cache->input] = cache->dtype;
    if (is_narrow || cache->dtype == inputs[cache->input].type.dtype) caches_[index] = cache;
  }
}

std::optional<DType> Signature::cache_between(std::size_t output, std::size_t input) const {
  const std::optional<ir::Cache>& cache = caches_[output];
  return cache && cache->input == input ? std::optional(cache->dtype) : std::nullopt;
}

void Signature::widen_foreign_caches(std::vector<Value>& values) const {
  for (std::size_t index = 0; index < values.size(); ++index) {
    Value& value = values[index];
    if (is_narrow_cache(inputs[index], value) && value.tensor().dtype() != narrow_dtypes_[index])
      value = value.tensor().cast(DType::float32);
  }
}

std::vector<Value> Signature::arrange(Inputs given) const {
  std::vector<Value> values(inputs.size());
  std::vector<bool> present(inputs.size());
  for (auto& [name, value] : given) {
    const auto found = input_numbers_.find(name);
    if (found == input_numbers_.end()) {
      const auto show = [](const Port& port) {
        return in_quotes(port.name) + " " + to_string(port);
      };
      fail(ErrorCode::invalid_argument, "there is no input {}; the model takes {}", in_quotes(name),
           inputs.empty() ? "none" : comma_separated(inputs, show));
    }
    if (present[found->second])
      fail(ErrorCode::invalid_argument, "input {} is given twice", in_quotes(name));
    present[found->second] = true;
    values[found->second] = std::move(value);
  }
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (!present[index]) values[index] = input_defaults_[index];
    Type type = Type::of(values[index]);
    if (is_narrow_cache(inputs[index], values[index])) type.dtype = DType::float32;
    ir::check_argument(inputs[index], &type);
    check_device(inputs[index], values[index]);
  }
  return values;
}

void Signature::check_device(const Port& port, const Value& value) const {
  if (value.is_tensor()) {
    const Device found = value.tensor().device();
    if (found == Device() || found == device_ || found.kind == Device::Kind::worker) return;
    fail(ErrorCode::invalid_argument, "input {} is on {}, but the model is on {}",
         in_quotes(port.name), to_string(found), to_string(device_));
  }
  if (value.kind() == Value::Kind::sequence && !std::ranges::all_of(value.sequence(), is_on_host)) {
    fail(ErrorCode::invalid_argument, "input {} is a sequence, so its tensors must be on the cpu",
         in_quotes(port.name));
  }
}

}  // namespace troupe::actors
