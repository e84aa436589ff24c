#include "tests/cuda/host/elements.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "tests/cuda/host/device.hpp"

namespace troupe::test::host {
namespace {

/// Calls `body` with a zero of the type.
template <class Body>
auto with_type(cudaDataType type, const Body& body) {
  switch (type) {
    case CUDA_R_16F: return body(__half());
    case CUDA_R_16BF: return body(__nv_bfloat16());
    case CUDA_R_32F: return body(float{});
    case CUDA_R_64F: return body(double{});
    case CUDA_R_32I: return body(std::int32_t{});
    default: violation("a library was given a type that it does not take");
  }
}

}  // namespace

std::size_t ElementType::bytes() const {
  return with_type(type, [](auto zero) { return sizeof zero; });
}

double ElementType::read(const void* data, std::int64_t index) const {
  return with_type(type, [&]<class T>(T /*zero*/) -> double {
    const T value = static_cast<const T*>(data)[index];
    return static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(value);
  });
}

void ElementType::write(void* data, std::int64_t index, double value) const {
  with_type(type,
            [&]<class T>(T /*zero*/) { static_cast<T*>(data)[index] = static_cast<T>(value); });
}

}  // namespace troupe::test::host
