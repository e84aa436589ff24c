#pragma once

// FFmpeg's objects and errors, in C++.

#include <fmt/format.h>

#include <array>
#include <memory>
#include <stdexcept>

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/display.h>
#include <libavutil/imgutils.h>
#include <libswscale/swscale.h>
}

namespace examples::ffmpeg {

inline constexpr AVRational nanosecond{1, 1'000'000'000};

struct Free {
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(SwsContext* scaler) const { sws_freeContext(scaler); }
  void operator()(AVFormatContext* file) const {
    if (file->iformat != nullptr) return avformat_close_input(&file);
    avio_closep(&file->pb);
    avformat_free_context(file);
  }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* made) {
  if (made == nullptr) throw std::bad_alloc();
  return Owned<T>(made);
}

/// Returns `status` unless it is an error.
inline int check(int status, std::string_view action) {
  if (status >= 0) return status;
  std::array<char, AV_ERROR_MAX_STRING_SIZE> reason{};
  av_strerror(status, reason.data(), reason.size());
  throw std::runtime_error(fmt::format("cannot {}: {}", action, reason.data()));
}

/// Converts `from` to the size and the pixel format of `to`. `scaler` is kept for the next call.
inline void convert(Owned<SwsContext>& scaler, const AVFrame& from, AVFrame& to) {
  scaler = own(sws_getCachedContext(
      scaler.release(), from.width, from.height, static_cast<AVPixelFormat>(from.format), to.width,
      to.height, static_cast<AVPixelFormat>(to.format), SWS_BILINEAR, nullptr, nullptr, nullptr));
  sws_setColorspaceDetails(scaler.get(), sws_getCoefficients(from.colorspace),
                           static_cast<int>(from.color_range == AVCOL_RANGE_JPEG),
                           sws_getCoefficients(to.colorspace), 0, 0, 1 << 16, 1 << 16);
  check(sws_scale(scaler.get(), from.data, from.linesize, 0, from.height, to.data, to.linesize),
        "convert a frame");
}

}  // namespace examples::ffmpeg
