#pragma once

// The files of this folder are compiled by NVRTC, where every function is one of the device.

#include "kernels/cuda/device/arguments.hpp"
#include "kernels/cuda/device/instructions.cuh"

namespace troupe::kernels::cuda::device {

// Named like the dtypes.
using boolean = bool;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <class T>
constexpr bool is_signed = static_cast<double>(static_cast<T>(-1)) < 0;

template <class T>
T infinity() {
  return __uint_as_float(0x7F800000);
}

/// The value in the type in which it is computed with.
template <class T>
T widen(T x) {
  return x;
}
inline float widen(bfloat16 x) { return __uint_as_float(uint32{x.bits} << 16); }
inline float widen(float16 x) { return from_half(x.bits); }

template <class T>
using Wide = decltype(widen(T()));

/// Converts as Cast does: a real that an integer cannot hold is clamped, and NaN gives 0.
template <class To, class From>
To narrow(From x) {
  if constexpr (is_same<To, float16>) {
    return {to_half(static_cast<float>(x))};
  } else if constexpr (is_same<To, bfloat16>) {
    const uint32 bits = __float_as_uint(static_cast<float>(x));
    const uint32 to_even = 0x7FFF + ((bits >> 16) & 1);
    return {static_cast<uint16>(x != x ? 0x7FC0 : (bits + to_even) >> 16)};
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    constexpr auto most = static_cast<To>(~0ULL >> (64 - 8 * sizeof(To) + is_signed<To>));
    constexpr auto least = static_cast<To>(~most);
    if (x != x) return 0;
    if (x <= static_cast<From>(least)) return least;
    return x >= static_cast<From>(most) ? most : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

/// Neighbours that one instruction loads or stores.
template <class T, int width>
struct alignas(sizeof(T) * width) Pack {
  T lanes[width];
};

template <class Index = Int>
Index thread_number() {
  return static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// The first to raise it is the one that is reported.
inline void raise(Fault* fault, Int value = 0, Int axis = 0) {
  if (atomicCAS(&fault->raised, 0ULL, 1ULL) != 0) return;
  fault->value = value;
  fault->axis = axis;
}

/// Turns an index into a position along an axis, or raises the fault and returns false.
inline bool resolve(Int& index, Int length, Int axis, Fault* fault) {
  if (index < -length || index >= length) {
    raise(fault, index, axis);
    return false;
  }
  if (index < 0) index += length;
  return true;
}

}  // namespace troupe::kernels::cuda::device
