#include "examples/image_pipeline/image_file.hpp"

#include <fmt/format.h>

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <vips/vips8>

namespace examples {
namespace {

using vips::VImage;

/// A small file can claim a size that would take all the memory there is.
constexpr std::int64_t most_pixels = 200'000'000;

void start_vips() {
  if (VIPS_INIT("image_pipeline") != 0) throw vips::VError();
  // The contents choose the decoder, so leave out those that are not hardened against bad files.
  vips_block_untrusted_set(TRUE);
  // The runtime decodes several files at once, and each only once.
  vips_concurrency_set(1);
  vips_cache_set_max(0);
  // Its warnings name no file, and are about flaws that it reads past.
  g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, [](auto...) {}, nullptr);
}

troupe::Tensor decode(const std::filesystem::path& path) {
  VImage image = VImage::new_from_source(vips::VSource::new_from_file(path.c_str()), "",
                                         VImage::option()->set("fail_on", VIPS_FAIL_ON_TRUNCATED));
  if (std::int64_t{image.width()} * image.height() > most_pixels) {
    throw std::runtime_error(fmt::format("it has {} x {} pixels, and the limit is {}",
                                         image.width(), image.height(), most_pixels));
  }
  image = image.autorot().colourspace(VIPS_INTERPRETATION_sRGB);
  if (image.has_alpha()) image = image.flatten(VImage::option()->set("background", 255));

  std::size_t size = 0;
  const std::shared_ptr<void> pixels(image.write_to_memory(&size), g_free);
  return troupe::Tensor::wrap(troupe::DType::uint8, {image.height(), image.width(), image.bands()},
                              pixels.get(), pixels);
}

/// libvips has one log of errors for all threads. A file that fails is decoded again while no other
/// is, so that the log holds its cause alone.
std::shared_mutex error_log;

troupe::Tensor decode_alone(const std::filesystem::path& path) {
  const std::scoped_lock alone(error_log);
  vips_error_clear();
  try {
    return decode(path);
  } catch (const vips::VError& error) {
    throw std::runtime_error(fmt::format("it cannot be decoded: {}", error.what()));
  }
}

}  // namespace

troupe::Tensor read_image(const std::filesystem::path& path) {
  static std::once_flag started;
  std::call_once(started, start_vips);
  try {
    const std::shared_lock among_others(error_log);
    return decode(path);
  } catch (const vips::VError&) {
    return decode_alone(path);
  }
}

}  // namespace examples
