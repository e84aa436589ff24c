#include "kernels/cpu/convolution/windows.hpp"

#include <algorithm>
#include <array>

namespace troupe::kernels::cpu {

Windows::Windows(const ir::Geometry& geometry, const Shape& image, std::int64_t channels,
                 bool joins, bool are_pairs)
    : are_pairs_(are_pairs), words_(are_pairs ? channels / 2 : channels) {
  const auto axis = [&](std::size_t index) {
    return simd::Sliding{image[index],
                         geometry.output[index],
                         geometry.kernel[index],
                         geometry.strides[index],
                         geometry.dilations[index],
                         geometry.pad_before[index]};
  };
  if (image.rank() == 2) down_ = axis(0);
  across_ = axis(image.rank() - 1);
  span_ = joins && across_.dilation == 1 ? across_.taps : 1;
  padding_.resize(span_ * words_);
}

simd::Rows Windows::rows(const Context& context, Lines images, Interval windows, Room& room) const {
  const std::int64_t segments = down_.taps * across_.taps / span_;
  const std::int64_t count = windows.size();
  room.starts.resize(segments * count);
  if (const std::int64_t most = segments * count * span_ * words_;
      span_ > 1 && (!room.patches || room.patches.size() < most)) {
    room.patches = context.allocate(DType::float32, {most});
  }
  float* patches = room.patches ? data_of<float>(room.patches) : nullptr;

  for (std::int64_t done = 0; done < count;) {
    const auto [line, left] = std::div(windows.first + done, across_.output);
    const auto [image, row] = std::div(line, down_.output);
    const Interval columns{left, std::min(across_.output, left + count - done)};
    const float** starts = room.starts.data() + done;
    for (std::int64_t tap = 0; tap < down_.taps; ++tap) {
      const float* const pixels = line_under(images, image, row, tap);
      for (std::int64_t x = 0; x < across_.taps; x += span_, starts += count) {
        if (pixels == nullptr) {
          std::fill_n(starts, columns.size(), padding_.data());
          continue;
        }
        find_segments(pixels, x * across_.dilation - across_.padding, columns, starts, patches);
      }
    }
    done += columns.size();
  }
  return {room.starts.data(), count, segments, span_ * words_, 0, are_pairs_};
}

void Windows::weigh(Lines images, Interval windows, const float* weights,
                    const simd::Finish& finish) const {
  std::array<const float*, simd::most_depthwise_lines> lines{};
  const simd::DepthwiseLine given{std::span(lines).first(down_.taps),
                                  are_pairs_ ? 2 * words_ : words_, padding_.data(), weights,
                                  are_pairs_};
  for (std::int64_t done = 0; done < windows.size();) {
    const auto [line, left] = std::div(windows.first + done, across_.output);
    const auto [image, row] = std::div(line, down_.output);
    const std::int64_t count = std::min(across_.output - left, windows.size() - done);
    for (std::int64_t tap = 0; tap < down_.taps; ++tap)
      lines[tap] = line_under(images, image, row, tap);
    simd::slide_depthwise(given, across_, left, left + count, finish.from(done, 0));
    done += count;
  }
}

const float* Windows::line_under(Lines images, std::int64_t image, std::int64_t row,
                                 std::int64_t tap) const {
  const std::int64_t y = row * down_.stride + tap * down_.dilation - down_.padding;
  if (y < 0 || y >= down_.input) return nullptr;
  return images.data + (image * down_.input + y) % images.count * across_.input * words_;
}

void Windows::find_segments(const float* line, std::int64_t shift, Interval columns,
                            const float** starts, float*& patches) const {
  const auto position = [&](std::int64_t column) { return column * across_.stride + shift; };
  // A segment that is partly in the padding is put together aside.
  const auto at_edge = [&](std::int64_t x) -> const float* {
    const std::int64_t first = std::max<std::int64_t>(x, 0);
    const std::int64_t last = std::min(x + span_, across_.input);
    if (first >= last) return padding_.data();
    std::ranges::copy(padding_, patches);
    std::copy(line + first * words_, line + last * words_, patches + (first - x) * words_);
    return std::exchange(patches, patches + padding_.size());
  };
  auto [first, last] = columns;
  for (; first < last && position(first) < 0; ++first) *starts++ = at_edge(position(first));
  for (; first < last && position(last - 1) + span_ > across_.input; --last)
    starts[last - 1 - first] = at_edge(position(last - 1));
  const std::int64_t step = across_.stride * words_;
  for (std::int64_t offset = position(first) * words_; first < last; ++first, offset += step)
    *starts++ = line + offset;
}

}  // namespace troupe::kernels::cpu
