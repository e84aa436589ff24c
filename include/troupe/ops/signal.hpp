#pragma once

#include "troupe/dtype.hpp"

// Operators on sound. A complex number is a last axis of two.
namespace troupe::ops {

struct DFT {
  bool inverse = false;
  bool onesided = false;
};
struct STFT {
  bool onesided = true;
};
struct MelWeightMatrix {
  DType output_datatype = DType::float32;
};

}  // namespace troupe::ops
