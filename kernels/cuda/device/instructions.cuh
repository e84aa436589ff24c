#pragma once

// All that the kernels need of a GPU and that CUDA's C++ has no built-in name for.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

namespace troupe::kernels::cuda::device {

inline float from_half(unsigned short bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

inline unsigned short to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

inline unsigned long long nanoseconds_now() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace troupe::kernels::cuda::device
