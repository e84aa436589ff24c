#pragma once

#include "examples/video_pipeline/video_reader.hpp"

namespace examples {

/// Encodes frames into a file, whose name decides its format. Each frame keeps its own time.
class VideoWriter {
 public:
  VideoWriter(std::filesystem::path path, AVRational frame_rate)
      : path_(std::move(path)), rate_(frame_rate) {}

  /// The first frame makes the file, and the others are scaled to its size.
  void write(const VideoFrame& frame);
  /// The file is not complete without this.
  void finish();

 private:
  void open(int width, int height);
  /// With null, it empties the encoder.
  void encode(const AVFrame* frame);

  std::filesystem::path path_;
  AVRational rate_;
  ffmpeg::Owned<AVFormatContext> file_;
  ffmpeg::Owned<AVCodecContext> encoder_;
  ffmpeg::Owned<SwsContext> scaler_;
  std::int64_t last_time_ = -1;
};

}  // namespace examples
