#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "troupe/dtype.hpp"

// Operators that draw numbers. Without a seed, each model draws others.
namespace troupe::ops {

inline constexpr float no_seed = std::numeric_limits<float>::infinity();

struct RandomNormalLike {
  DType dtype = DType::undefined;
  float mean = 0;
  float scale = 1;
  float seed = no_seed;
};
struct RandomUniformLike {
  DType dtype = DType::undefined;
  float low = 0;
  float high = 1;
  float seed = no_seed;
};
struct RandomNormal {
  std::vector<std::int64_t> shape{};
  RandomNormalLike draw{};
};
struct RandomUniform {
  std::vector<std::int64_t> shape{};
  RandomUniformLike draw{};
};
struct Multinomial {
  DType dtype = DType::int32;
  std::int64_t sample_size = 1;
  float seed = no_seed;
};

}  // namespace troupe::ops
