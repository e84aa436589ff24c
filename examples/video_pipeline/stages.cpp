#include "examples/video_pipeline/stages.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "examples/common/resnet.hpp"
#include "examples/video_pipeline/annotate.hpp"
#include "examples/video_pipeline/detr.hpp"

namespace examples {
namespace {

namespace stages = troupe::stages;
using troupe::Item;
using troupe::Tensor;

/// The start and the length of a span of `size` pixels, from its centre and length as shares.
std::pair<int, int> span_of(float centre, float length, std::int64_t size) {
  const auto pixel = [&](float share) {
    return static_cast<int>(std::clamp(share, 0.0F, 1.0F) * static_cast<float>(size - 1));
  };
  const int start = pixel(centre - length / 2);
  return {start, pixel(centre + length / 2) - start + 1};
}

/// Emits a view of the frame around each object, with what is known of that object.
stages::Expand cropping(std::vector<std::string> kinds, float threshold) {
  return {[kinds = std::move(kinds), threshold](const Item& frame, troupe::Emitter& out) {
    const Tensor& pixels = frame["pixels"];
    const std::span<const float> scores = frame["scores"].values<float>();
    for (std::size_t guess = 0; guess < scores.size(); ++guess) {
      if (!(scores[guess] >= threshold)) continue;
      const std::span<const float> shares = frame["boxes"].values<float>().subspan(4 * guess);
      const auto [left, width] = span_of(shares[0], shares[2], pixels.shape()[1]);
      const auto [top, height] = span_of(shares[1], shares[3], pixels.shape()[0]);
      const Annotation object{{left, top, width, height},
                              kinds.at(frame["kinds"].values<std::int64_t>()[guess])};
      out.emit({{"pixels", pixels.narrow(0, top, height).narrow(1, left, width)},
                {"object", troupe::Value::object_of(object)}});
    }
  }};
}

stages::Gather annotating(std::vector<std::string> labels) {
  return {
      [labels = std::move(labels)](const Item& frame, const std::vector<troupe::Result>& crops) {
        std::vector<Annotation> objects;
        for (const troupe::Result& result : crops) {
          const Item& crop = result.outputs();
          objects.push_back(std::any_cast<Annotation>(crop.value("object").object()));
          const std::string& label = labels.at(crop["labels"].item<std::int64_t>());
          objects.back().caption += fmt::format(": {} {:.0f}%", label.substr(0, label.find(',')),
                                                100 * crop["chances"].item<float>());
        }
        return Item{{"pixels", annotated(frame["pixels"], objects)},
                    {"objects", Tensor::scalar(std::ssize(objects))}};
      }};
}

}  // namespace

std::vector<troupe::Stage> video_stages(const VideoSettings& settings) {
  const troupe::CompileOptions where{.device = troupe::Device::parse(settings.device)};
  const Detr detector = Detr::load(settings.detector, settings.size);
  const ResNet classifier = ResNet::load(settings.classifier, 1);
  // Frames are large, so few may wait.
  const troupe::Channel few{.capacity = 2};
  return {
      {.name = "detect",
       .work = stages::Infer{.model = {detector.graph, where}, .keep = {"pixels"}},
       .channel =
           settings.is_live ? troupe::Channel{.overload = troupe::Overload::keep_latest} : few,
       .every = settings.every},
      {.name = "crop",
       .work = cropping(detector.kinds, settings.threshold),
       .channel = few,
       .concurrency = 4},
      {.name = "classify",
       .work = stages::Infer{.model = {classifier.graph, where}, .keep = {"object"}}},
      {.name = "annotate", .work = annotating(classifier.labels), .channel = few},
  };
}

}  // namespace examples
