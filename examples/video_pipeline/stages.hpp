#pragma once

#include <troupe/troupe.hpp>

namespace examples {

struct VideoSettings {
  std::string detector = "facebook/detr-resnet-50";
  std::string classifier = "microsoft/resnet-50";
  std::string device = "cpu";
  /// The longer side of a frame as the detector sees it, and the least score of an object.
  std::int64_t size = 512;
  float threshold = 0.9F;
  /// The detector looks at one frame in this many.
  std::size_t every = 1;
  /// Whether a frame that has to wait is dropped for a newer one.
  bool is_live = false;
};

/// From a frame's "pixels" to the same with its objects marked, and the number of "objects".
std::vector<troupe::Stage> video_stages(const VideoSettings& settings);

}  // namespace examples
