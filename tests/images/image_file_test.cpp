#include "examples/image_pipeline/image_file.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <vips/vips8>

#include "tests/support/scratch.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using examples::read_image;
using vips::VImage;

/// The contents of a file with rows of `width` pixels, of 2 bands for grey and alpha or 4 for RGBA.
std::string encoded(const char* suffix, std::vector<std::uint8_t> values, int width, int bands) {
  REQUIRE(VIPS_INIT("image_tests") == 0);
  const int height = static_cast<int>(values.size()) / width / bands;
  void* data = nullptr;
  std::size_t size = 0;
  VImage::new_from_memory(values.data(), values.size(), width, height, bands, VIPS_FORMAT_UCHAR)
      .write_to_buffer(suffix, &data, &size);
  std::string contents(static_cast<const char*>(data), size);
  g_free(data);
  return contents;
}

/// A square picture that does not compress well.
std::string speckled(const char* suffix) {
  std::vector<std::uint8_t> values(std::size_t{64} * 64 * 3);
  for (unsigned index = 0; index < values.size(); ++index) values[index] = index * index / 7;
  return encoded(suffix, values, 64, 3);
}

}  // namespace

TEST_CASE("A picture is read as RGB on white, whatever its name says", "[examples]") {
  const Scratch folder;
  const std::string colours = encoded(".png", {1, 2, 3, 255, 9, 9, 9, 0}, 2, 4);
  CHECK(read_image(folder.write("a png [1].jpg", colours)) ==
        Tensor::of<std::uint8_t>({1, 2, 3}, {1, 2, 3, 255, 255, 255}));
  CHECK(read_image(folder.write("grey.png", encoded(".png", {7, 255, 9, 0}, 2, 2))) ==
        Tensor::of<std::uint8_t>({1, 2, 3}, {7, 7, 7, 255, 255, 255}));
}

TEST_CASE("A photograph is turned upright", "[examples]") {
  using namespace std::string_literals;
  const Scratch folder;
  std::string photograph = encoded(".jpg[strip]", std::vector<std::uint8_t>(9, 255), 3, 3);
  CHECK(read_image(folder.write("flat.jpg", photograph)).shape() == Shape{1, 3, 3});
  // An Exif segment with one tag: orientation 6, which is a quarter turn.
  photograph.insert(2,
                    "\xFF\xE1\0\x22"
                    "Exif\0\0"
                    "MM\0\x2A\0\0\0\x08"
                    "\0\x01"
                    "\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
                    "\0\0\0\0"s);
  CHECK(read_image(folder.write("turned.jpg", photograph)).shape() == Shape{3, 1, 3});
}

TEST_CASE("A picture that was cut short is refused, but not one with more after it", "[examples]") {
  const Scratch folder;
  for (const char* const suffix : {".png", ".jpg", ".jpg[interlace]"}) {
    CAPTURE(suffix);
    const std::string whole = speckled(suffix);
    CHECK(read_image(folder.write("long", whole + "a video")).shape() == Shape{64, 64, 3});
    CHECK_THROWS_WITH(read_image(folder.write("short", whole.substr(0, whole.size() * 3 / 4))),
                      ContainsSubstring("it cannot be decoded"));
  }
}

TEST_CASE("An error does not name the flaw of an earlier picture", "[examples]") {
  const Scratch folder;
  std::string padded = speckled(".jpg");
  padded.insert(padded.find("\xFF\xDB"), 3, '\0');
  CHECK(read_image(folder.write("padded.jpg", padded)).shape() == Shape{64, 64, 3});
  CHECK_THROWS_WITH(read_image(folder.write("empty.png", "")),
                    ContainsSubstring("not in a known format") && !ContainsSubstring("JPEG"));
}

TEST_CASE("What is no picture, or an enormous one, is refused", "[examples]") {
  const Scratch folder;
  std::string jpeg = speckled(".jpg");
  for (const char* const contents : {"", "words"}) {
    CHECK_THROWS_WITH(read_image(folder.write("bad.png", contents)),
                      ContainsSubstring("not in a known format"));
  }
  // The height and the width follow the frame's marker, length and depth.
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  CHECK_THROWS_WITH(read_image(folder.write("huge.jpg", jpeg)),
                    ContainsSubstring("60000 x 60000 pixels"));
}

}  // namespace troupe::test
