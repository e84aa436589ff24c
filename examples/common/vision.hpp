#pragma once

#include <fmt/format.h>

#include "examples/common/network.hpp"

namespace examples {

/// For networks that were trained on ImageNet's pictures.
class VisionWriter : public NetworkWriter {
 protected:
  using NetworkWriter::NetworkWriter;

  Symbol picture_input() {
    return graph_.input("pixels", troupe::DType::uint8, {troupe::dynamic, troupe::dynamic, 3});
  }

  /// From [height, width, 3] to a normalised batch of one, which has `size` as its last two axes.
  Symbol prepared(Symbol pixels, Symbol size) {
    namespace ops = troupe::ops;
    const auto per_colour = [&](float red, float green, float blue) {
      return graph_.constant(Tensor::of<float>({3, 1, 1}, {255 * red, 255 * green, 255 * blue}));
    };
    Symbol x =
        graph_.add(ops::Unsqueeze{}, graph_.add(ops::Transpose{{2, 0, 1}}, pixels), list({0}));
    const ops::Resize bicubic{
        .mode = ops::Resize::Mode::cubic, .antialias = true, .cubic_coeff_a = -0.5F};
    x = graph_.add(bicubic, graph_.add(ops::Cast{troupe::DType::float32}, x), Symbol(), Symbol(),
                   graph_.add(ops::Concat{.axis = 0}, list({1, 3}), size));
    return (x - per_colour(0.485F, 0.456F, 0.406F)) / per_colour(0.229F, 0.224F, 0.225F);
  }

  /// A convolution that keeps the size but for its stride, and then a batch normalisation.
  Symbol convolved(const std::string& convolution, const std::string& normalization, Symbol x,
                   std::int64_t stride) {
    const Tensor& filters = stored(convolution + ".weight");
    const std::int64_t pad = filters.shape().back() / 2;
    troupe::Operator normalize("BatchNormalization");
    normalize.input(troupe::Operator("Conv")(x, filters)
                        .set("strides", {stride, stride})
                        .set("pads", {pad, pad, pad, pad})
                        .add_to(graph_, convolution));
    for (const char* const part : {"weight", "bias", "running_mean", "running_var"}) {
      normalize.input(stored(fmt::format("{}.{}", normalization, part)));
    }
    return normalize.add_to(graph_, normalization)[0];
  }

  /// What follows a ResNet's first convolution.
  Symbol pooled(Symbol x) {
    namespace ops = troupe::ops;
    return graph_.add(ops::MaxPool{{.kernel_shape{3, 3}, .strides{2, 2}, .pads{1, 1, 1, 1}}},
                      graph_.add(ops::Relu{}, x));
  }
};

}  // namespace examples
