#include "examples/video_pipeline/video_writer.hpp"

namespace examples {

using ffmpeg::check;
using ffmpeg::own;

void VideoWriter::open(int width, int height) {
  const std::string url = "file:" + path_.string();
  const std::string action = "write " + path_.string();
  AVFormatContext* made = nullptr;
  check(avformat_alloc_output_context2(&made, nullptr, nullptr, url.c_str()), action);
  auto file = own(made);
  const AVCodec* const codec = avcodec_find_encoder(file->oformat->video_codec);
  check(codec != nullptr ? 0 : AVERROR_ENCODER_NOT_FOUND, action);

  encoder_ = own(avcodec_alloc_context3(codec));
  // This format has one colour for four pixels.
  encoder_->pix_fmt = AV_PIX_FMT_YUV420P;
  encoder_->width = width + width % 2;
  encoder_->height = height + height % 2;
  encoder_->colorspace = AVCOL_SPC_BT709;
  encoder_->time_base = {1, 60'000};
  encoder_->framerate = rate_;
  encoder_->max_b_frames = 0;
  if ((file->oformat->flags & AVFMT_GLOBALHEADER) != 0)
    encoder_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  check(avcodec_open2(encoder_.get(), codec, nullptr), action);

  AVStream* const stream = avformat_new_stream(file.get(), nullptr);
  check(stream != nullptr ? avcodec_parameters_from_context(stream->codecpar, encoder_.get())
                          : AVERROR(ENOMEM),
        action);
  stream->time_base = encoder_->time_base;
  check(avio_open(&file->pb, url.c_str(), AVIO_FLAG_WRITE), action);
  check(avformat_write_header(file.get(), nullptr), action);
  file_ = std::move(file);
}

void VideoWriter::write(const VideoFrame& frame) {
  const troupe::Tensor pixels = frame.pixels.contiguous();
  const auto rgb = own(av_frame_alloc());
  rgb->height = static_cast<int>(pixels.shape()[0]);
  rgb->width = static_cast<int>(pixels.shape()[1]);
  rgb->format = AV_PIX_FMT_RGB24;
  // The scaler reads a little past the end, which its own buffers allow for.
  check(av_frame_get_buffer(rgb.get(), 0), "convert a frame");
  av_image_copy_plane(rgb->data[0], rgb->linesize[0], pixels.values<std::uint8_t>().data(),
                      3 * rgb->width, 3 * rgb->width, rgb->height);
  if (!file_) open(rgb->width, rgb->height);

  const auto coded = own(av_frame_alloc());
  coded->width = encoder_->width;
  coded->height = encoder_->height;
  coded->format = encoder_->pix_fmt;
  coded->colorspace = encoder_->colorspace;
  check(av_frame_get_buffer(coded.get(), 0), "convert a frame");
  ffmpeg::convert(scaler_, *rgb, *coded);
  coded->pts = last_time_ = std::max(
      last_time_ + 1, av_rescale_q(frame.time.count(), ffmpeg::nanosecond, encoder_->time_base));
  encode(coded.get());
}

void VideoWriter::encode(const AVFrame* frame) {
  check(avcodec_send_frame(encoder_.get(), frame), "encode a frame");
  const auto packet = own(av_packet_alloc());
  int status = 0;
  while ((status = avcodec_receive_packet(encoder_.get(), packet.get())) == 0) {
    // Without one, the file would end where its last frame starts.
    packet->duration = av_rescale_q(1, av_inv_q(rate_), encoder_->time_base);
    av_packet_rescale_ts(packet.get(), encoder_->time_base, file_->streams[0]->time_base);
    check(av_interleaved_write_frame(file_.get(), packet.get()), "write " + path_.string());
  }
  if (status != AVERROR(EAGAIN) && status != AVERROR_EOF) check(status, "encode a frame");
}

void VideoWriter::finish() {
  if (!file_) return;
  encode(nullptr);
  check(av_write_trailer(file_.get()), "write " + path_.string());
  file_.reset();
}

}  // namespace examples
