#include "kernels/cpu/convolution/windows.hpp"

#include <algorithm>

namespace troupe::kernels::cpu {

Windows::Windows(const ir::Geometry& geometry, const Shape& image, std::int64_t channels,
                 bool joins)
    : channels_(channels) {
  const auto axis = [&](std::size_t index) {
    return Axis{image[index],
                geometry.output[index],
                geometry.kernel[index],
                geometry.strides[index],
                geometry.dilations[index],
                geometry.pad_before[index]};
  };
  if (image.rank() == 2) down_ = axis(0);
  across_ = axis(image.rank() - 1);
  span_ = joins && across_.dilation == 1 ? across_.kernel : 1;
  zeros_.resize(span_ * channels_);
}

simd::Rows Windows::rows(const Context& context, Lines images, Interval windows, Room& room) const {
  const std::int64_t segments = down_.kernel * across_.kernel / span_;
  const std::int64_t count = windows.size();
  room.starts.resize(segments * count);
  if (const std::int64_t most = segments * count * span_ * channels_;
      span_ > 1 && (!room.patches || room.patches.size() < most)) {
    room.patches = context.allocate(DType::float32, {most});
  }
  float* patches = room.patches ? data_of<float>(room.patches) : nullptr;

  for (std::int64_t done = 0; done < count;) {
    const auto [line, left] = std::div(windows.first + done, across_.output);
    const auto [image, row] = std::div(line, down_.output);
    const Interval columns{left, std::min(across_.output, left + count - done)};
    const float** starts = room.starts.data() + done;
    for (std::int64_t tap = 0; tap < down_.kernel; ++tap) {
      const std::int64_t y = row * down_.stride + tap * down_.dilation - down_.padding;
      for (std::int64_t x = 0; x < across_.kernel; x += span_, starts += count) {
        if (y < 0 || y >= down_.input) {
          std::fill_n(starts, columns.size(), zeros_.data());
          continue;
        }
        find_segments(
            images.data + (image * down_.input + y) % images.count * across_.input * channels_,
            x * across_.dilation - across_.padding, columns, starts, patches);
      }
    }
    done += columns.size();
  }
  return {room.starts.data(), count, segments, span_ * channels_};
}

void Windows::find_segments(const float* line, std::int64_t shift, Interval columns,
                            const float** starts, float*& patches) const {
  const auto position = [&](std::int64_t column) { return column * across_.stride + shift; };
  // A segment that is partly in the padding is put together aside.
  const auto at_edge = [&](std::int64_t x) -> const float* {
    const std::int64_t first = std::max<std::int64_t>(x, 0);
    const std::int64_t last = std::min(x + span_, across_.input);
    if (first >= last) return zeros_.data();
    std::ranges::copy(zeros_, patches);
    std::copy(line + first * channels_, line + last * channels_, patches + (first - x) * channels_);
    return std::exchange(patches, patches + zeros_.size());
  };
  auto [first, last] = columns;
  for (; first < last && position(first) < 0; ++first) *starts++ = at_edge(position(first));
  for (; first < last && position(last - 1) + span_ > across_.input; --last)
    starts[last - 1 - first] = at_edge(position(last - 1));
  const std::int64_t step = across_.stride * channels_;
  for (std::int64_t offset = position(first) * channels_; first < last; ++first, offset += step)
    *starts++ = line + offset;
}

}  // namespace troupe::kernels::cpu
