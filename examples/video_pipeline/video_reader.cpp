#include "examples/video_pipeline/video_reader.hpp"

#include <cmath>

namespace examples {
namespace {

using ffmpeg::check;
using ffmpeg::own;

/// A small file can claim a size that would take all the memory there is.
constexpr std::int64_t most_frame_pixels = std::int64_t{8192} * 8192;

long quarter_turns_of(const AVStream& stream) {
#if LIBAVFORMAT_VERSION_MAJOR < 61
  const std::uint8_t* const matrix =
      av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#else
  const AVPacketSideData* const found =
      av_packet_side_data_get(stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data,
                              AV_PKT_DATA_DISPLAYMATRIX);
  const std::uint8_t* const matrix = found != nullptr ? found->data : nullptr;
#endif
  if (matrix == nullptr) return 0;
  return std::lround(av_display_rotation_get(reinterpret_cast<const std::int32_t*>(matrix)) / 90) &
         3;
}

}  // namespace

VideoReader::VideoReader(const std::filesystem::path& path) {
  // With this prefix the name is no URL, and a playlist in the file cannot name one either.
  AVFormatContext* file = nullptr;
  check(avformat_open_input(&file, ("file:" + path.string()).c_str(), nullptr, nullptr), "open it");
  file_ = own(file);
  check(avformat_find_stream_info(file, nullptr), "read it");
  stream_ = file->streams[check(av_find_best_stream(file, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0),
                                "find a video in it")];
  rate_ = av_guess_frame_rate(file, stream_, nullptr);
  if (rate_.num <= 0) rate_ = {25, 1};
  quarter_turns_ = quarter_turns_of(*stream_);

  const AVCodec* const codec = avcodec_find_decoder(stream_->codecpar->codec_id);
  check(codec != nullptr ? 0 : AVERROR_DECODER_NOT_FOUND, "decode it");
  decoder_ = own(avcodec_alloc_context3(codec));
  check(avcodec_parameters_to_context(decoder_.get(), stream_->codecpar), "decode it");
  decoder_->max_pixels = most_frame_pixels;
  check(avcodec_open2(decoder_.get(), codec, nullptr), "decode it");
}

std::optional<VideoFrame> VideoReader::next() {
  const auto frame = own(av_frame_alloc());
  for (int status = 0; (status = avcodec_receive_frame(decoder_.get(), frame.get())) != 0;) {
    if (status == AVERROR_EOF) return std::nullopt;
    if (status == AVERROR(EAGAIN)) {
      feed_decoder();
    } else if (status != AVERROR_INVALIDDATA) {
      check(status, "decode it");
    }
  }
  troupe::Timestamp time = expected_;
  if (frame->best_effort_timestamp != AV_NOPTS_VALUE) {
    const troupe::Timestamp stated(
        av_rescale_q(frame->best_effort_timestamp, stream_->time_base, ffmpeg::nanosecond));
    start_ = start_.value_or(stated);
    time = stated - *start_;
  }
  expected_ = time + troupe::Timestamp(av_rescale_q(1, av_inv_q(rate_), ffmpeg::nanosecond));
  return VideoFrame{time, pixels_of(*frame)};
}

void VideoReader::feed_decoder() {
  const auto packet = own(av_packet_alloc());
  int status = 0;
  do {
    av_packet_unref(packet.get());
    status = av_read_frame(file_.get(), packet.get());
  } while (status == 0 && packet->stream_index != stream_->index);
  if (status != AVERROR_EOF) check(status, "read it");
  status = avcodec_send_packet(decoder_.get(), status == 0 ? packet.get() : nullptr);
  if (status != AVERROR_INVALIDDATA) check(status, "decode it");
}

troupe::Tensor VideoReader::pixels_of(const AVFrame& frame) {
  const std::shared_ptr<AVFrame> rgb = own(av_frame_alloc());
  const double stretch = av_q2d(av_guess_sample_aspect_ratio(file_.get(), stream_, nullptr));
  rgb->width = stretch > 0.25 && stretch < 4 ? static_cast<int>(std::lround(frame.width * stretch))
                                             : frame.width;
  rgb->height = frame.height;
  rgb->format = AV_PIX_FMT_RGB24;
  check(av_frame_get_buffer(rgb.get(), 0), "convert a frame");
  ffmpeg::convert(scaler_, frame, *rgb);

  troupe::Shape shape{rgb->height, rgb->width, 3};
  troupe::Strides strides{rgb->linesize[0], 3, 1};
  const std::uint8_t* corner = rgb->data[0];
  for (long turn = 0; turn < quarter_turns_; ++turn) {
    corner += (shape[1] - 1) * strides[1];
    strides = {-strides[1], strides[0], 1};
    std::swap(shape[0], shape[1]);
  }
  return troupe::Tensor::wrap(troupe::DType::uint8, shape, strides, corner, rgb);
}

}  // namespace examples
