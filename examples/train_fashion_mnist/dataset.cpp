#include "examples/train_fashion_mnist/dataset.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

namespace examples {
namespace {

constexpr std::int64_t side = 28;
constexpr std::size_t image_size = side * side;

/// The bytes of an IDX file, which come after its kind and its `rank` dimensions.
std::vector<std::uint8_t> read_idx(const std::filesystem::path& path, std::uint8_t rank) {
  const auto refuse = [&](std::string_view why) {
    return std::runtime_error(fmt::format("cannot read {}: {}", path.string(), why));
  };
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw refuse("it does not open; Debian's dataset-fashion-mnist has it");
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> block{};
  while (const std::size_t count = gzfread(block.data(), 1, block.size(), file.get())) {
    bytes.insert(bytes.end(), block.begin(), block.begin() + count);
  }
  if (int code = Z_OK; gzerror(file.get(), &code), code != Z_OK) throw refuse("it is damaged");
  const std::array<std::uint8_t, 4> kind{0, 0, 8, rank};
  const std::ptrdiff_t header = std::ssize(kind) * (1 + rank);
  if (std::ssize(bytes) <= header || !std::equal(kind.begin(), kind.end(), bytes.begin())) {
    throw refuse(fmt::format("it is not an IDX file of bytes with {} dimensions", rank));
  }
  bytes.erase(bytes.begin(), bytes.begin() + header);
  return bytes;
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& folder, const std::string& part)
    : pixels_(read_idx(folder / (part + "-images-idx3-ubyte.gz"), 3)),
      labels_(read_idx(folder / (part + "-labels-idx1-ubyte.gz"), 1)) {
  if (pixels_.size() != size() * image_size) {
    throw std::runtime_error(
        fmt::format("{} does not have an image of 28 x 28 for each of the {} labels of {}",
                    folder.string(), size(), part));
  }
}

troupe::Inputs Dataset::batch(std::span<const std::size_t> examples) const {
  using troupe::DType, troupe::Tensor;
  Tensor images = Tensor::uninitialized(DType::float32, {std::ssize(examples), 1, side, side});
  Tensor labels = Tensor::uninitialized(DType::int64, {std::ssize(examples)});
  auto pixel = images.edit<float>().begin();
  auto label = labels.edit<std::int64_t>().begin();
  for (const std::size_t example : examples) {
    for (const float grey : std::span(pixels_).subspan(example * image_size, image_size))
      *pixel++ = grey / 255;
    *label++ = labels_[example];
  }
  return {{"images", images}, {"labels", labels}};
}

}  // namespace examples
