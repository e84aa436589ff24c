#include "examples/video_pipeline/annotate.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <vips/vips8>

namespace examples {

using vips::VImage;

troupe::Tensor annotated(const troupe::Tensor& pixels, const std::vector<Annotation>& annotations) {
  static std::once_flag started;
  std::call_once(started, [] {
    if (VIPS_INIT("video_pipeline") != 0) throw vips::VError();
    vips_concurrency_set(1);
  });
  troupe::Tensor copy = pixels.contiguous();
  const std::span<std::byte> bytes = copy.edit_bytes();
  const auto height = static_cast<int>(copy.shape()[0]);
  const auto width = static_cast<int>(copy.shape()[1]);
  const VImage canvas =
      VImage::new_from_memory(bytes.data(), bytes.size(), width, height, 3, VIPS_FORMAT_UCHAR);
  const std::vector<double> yellow{255, 214, 0};
  for (const auto& [box, caption] : annotations) {
    for (const int inset : {0, 1}) {
      canvas.draw_rect(yellow, box.left + inset, box.top + inset, box.width - 2 * inset,
                       box.height - 2 * inset);
    }
  }
  for (const auto& [box, caption] : annotations) {
    const std::unique_ptr<char, void (*)(void*)> markup(g_markup_escape_text(caption.c_str(), -1),
                                                        g_free);
    const VImage letters =
        VImage::text(markup.get(),
                     VImage::option()->set("font", "sans 10")->set("dpi", std::max(72, width / 7)));
    const int left = std::max(std::min(box.left, width - letters.width() - 6), 0);
    const int top = std::max(box.top - letters.height() - 6, 0);
    canvas.draw_rect(yellow, left, top, letters.width() + 6, letters.height() + 6,
                     VImage::option()->set("fill", true));
    canvas.draw_mask({0, 0, 0}, letters, left + 3, top + 3);
  }
  return copy;
}

}  // namespace examples
