#pragma once

#include <filesystem>
#include <troupe/stages.hpp>

#include "examples/video_pipeline/ffmpeg.hpp"

namespace examples {

struct VideoFrame {
  /// From the first frame.
  troupe::Timestamp time;
  /// uint8 [height, width, 3], upright, and with square pixels.
  troupe::Tensor pixels;
};

/// Decodes the video of a file.
class VideoReader {
 public:
  explicit VideoReader(const std::filesystem::path& path);

  AVRational frame_rate() const { return rate_; }
  /// Nothing after the last. It passes over frames that are corrupt.
  std::optional<VideoFrame> next();

 private:
  void feed_decoder();
  troupe::Tensor pixels_of(const AVFrame& frame);

  ffmpeg::Owned<AVFormatContext> file_;
  AVStream* stream_ = nullptr;
  AVRational rate_{};
  /// Anticlockwise, as a phone notes how it was held.
  long quarter_turns_ = 0;
  ffmpeg::Owned<AVCodecContext> decoder_;
  ffmpeg::Owned<SwsContext> scaler_;
  std::optional<troupe::Timestamp> start_;
  troupe::Timestamp expected_{};
};

}  // namespace examples
