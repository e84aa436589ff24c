#include "examples/common/image_file.hpp"

#include <fmt/format.h>
#include <gdk-pixbuf/gdk-pixbuf.h>

#include <memory>
#include <stdexcept>

namespace examples {
namespace {

using Picture = std::unique_ptr<GdkPixbuf, void (*)(gpointer)>;

/// A small file can claim a size that would take all the memory there is.
constexpr std::int64_t most_pixels = 200'000'000;

Picture own(GdkPixbuf* picture) {
  if (picture == nullptr) throw std::bad_alloc();
  return {picture, g_object_unref};
}

Picture decode(const std::filesystem::path& path) {
  int width = 0;
  int height = 0;
  gdk_pixbuf_get_file_info(path.c_str(), &width, &height);
  if (std::int64_t{width} * height > most_pixels) {
    throw std::runtime_error(
        fmt::format("it has {} x {} pixels, and the limit is {}", width, height, most_pixels));
  }
  GError* error = nullptr;
  GdkPixbuf* const picture = gdk_pixbuf_new_from_file(path.c_str(), &error);
  const std::unique_ptr<GError, void (*)(GError*)> failure(error, g_error_free);
  if (picture == nullptr) throw std::runtime_error(failure->message);
  return own(picture);
}

}  // namespace

troupe::Tensor read_image(const std::filesystem::path& path) {
  Picture picture = own(gdk_pixbuf_apply_embedded_orientation(decode(path).get()));
  const int height = gdk_pixbuf_get_height(picture.get());
  const int width = gdk_pixbuf_get_width(picture.get());
  if (gdk_pixbuf_get_has_alpha(picture.get()) != 0) {
    constexpr guint32 white = 0xFFFFFF;
    picture = own(gdk_pixbuf_composite_color_simple(picture.get(), width, height,
                                                    GDK_INTERP_NEAREST, 255, 1, white, white));
  }
  const troupe::Strides strides{gdk_pixbuf_get_rowstride(picture.get()),
                                gdk_pixbuf_get_n_channels(picture.get()), 1};
  const guint8* const pixels = gdk_pixbuf_read_pixels(picture.get());
  return troupe::Tensor::wrap(troupe::DType::uint8, {height, width, 3}, strides, pixels,
                              std::move(picture));
}

}  // namespace examples
