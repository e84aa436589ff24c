#pragma once

#include <string>
#include <troupe/tensor.hpp>
#include <vector>

namespace examples {

/// In pixels.
struct Box {
  int left;
  int top;
  int width;
  int height;
};

struct Annotation {
  Box box;
  std::string caption;
};

/// A copy of uint8 [height, width, 3], with each box outlined under its caption.
troupe::Tensor annotated(const troupe::Tensor& pixels, const std::vector<Annotation>& annotations);

}  // namespace examples
