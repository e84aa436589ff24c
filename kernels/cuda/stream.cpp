#include "kernels/cuda/stream.hpp"

#include <bit>

#include "kernels/cuda/map.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cuda {

std::string Program::source() const {
  return fmt::format(R"(#include "kernels/cuda/device/{}"
namespace troupe::kernels::cuda::device {{
extern "C" __global__ void __launch_bounds__({})
{}(const __grid_constant__ {} arguments) {{ {}; }}
}}
)",
                     header, most_threads_per_block, entry, arguments_type, call);
}

void Stream::copy(const Tensor& source, const Tensor& target) {
  const Tensor given = is_on_host(source) ? source.cast(target.dtype()) : source;
  if (given.dtype() != target.dtype()) return map(*this, target, "x0", std::array{MapInput(given)});
  map(*this, as_bits(target), "x0", std::array{MapInput(as_bits(given))});
}

std::string_view type_name(DType dtype) {
  return dtype == DType::boolean ? "boolean" : to_string(dtype);
}

std::int64_t common_power_of_two(std::int64_t most, std::initializer_list<std::int64_t> amounts) {
  for (const std::int64_t amount : amounts) most |= amount;
  return std::int64_t{1} << std::countr_zero(static_cast<std::uint64_t>(most));
}

std::int64_t address_of(const Tensor& tensor) {
  return tensor ? reinterpret_cast<std::intptr_t>(data_of(tensor)) : 0;
}

int pack_width(std::int64_t length, std::initializer_list<Tensor> tensors) {
  const auto element = static_cast<std::int64_t>(byte_width(tensors.begin()->dtype()));
  std::int64_t bytes = common_power_of_two(16, {length * element});
  for (const Tensor& tensor : tensors) bytes = common_power_of_two(bytes, {address_of(tensor)});
  return bytes == 16 ? static_cast<int>(bytes / element) : 1;
}

device::Fault* watch(const Context& context, Offload::Explain explain) {
  static_assert(sizeof(device::Fault) == sizeof(Fault));
  return reinterpret_cast<device::Fault*>(context.offload->watch(std::move(explain)));
}

}  // namespace troupe::kernels::cuda
