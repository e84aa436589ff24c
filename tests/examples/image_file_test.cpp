#include "examples/common/image_file.hpp"

#include <gdk-pixbuf/gdk-pixbuf.h>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// The contents of a file of one row of RGBA pixels.
std::string encoded(const char* format, const Bytes& row) {
  const auto bytes = static_cast<int>(row.size());
  GdkPixbuf* const picture = gdk_pixbuf_new_from_data(row.data(), GDK_COLORSPACE_RGB, 1, 8,
                                                      bytes / 4, 1, bytes, nullptr, nullptr);
  char* data = nullptr;
  gsize size = 0;
  REQUIRE(gdk_pixbuf_save_to_bufferv(picture, &data, &size, format, nullptr, nullptr, nullptr));
  std::string contents(data, size);
  g_free(data);
  g_object_unref(picture);
  return contents;
}

}  // namespace

TEST_CASE("A transparent picture is read as if on white, whatever its name says", "[examples]") {
  const Scratch folder;
  const auto path = folder.write("really_a_png.jpg", encoded("png", {1, 2, 3, 255, 9, 9, 9, 0}));
  CHECK(examples::read_image(path) ==
        Tensor::of<std::uint8_t>({1, 2, 3}, {1, 2, 3, 255, 255, 255}));
}

TEST_CASE("A photograph is turned upright", "[examples]") {
  using namespace std::string_literals;
  const Scratch folder;
  std::string photograph = encoded("jpeg", Bytes(12, 255));
  CHECK(examples::read_image(folder.write("flat.jpg", photograph)).shape() == Shape{1, 3, 3});
  // An Exif segment with one tag: orientation 6, which is a quarter turn.
  photograph.insert(2,
                    "\xFF\xE1\0\x22"
                    "Exif\0\0"
                    "MM\0\x2A\0\0\0\x08"
                    "\0\x01"
                    "\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
                    "\0\0\0\0"s);
  CHECK(examples::read_image(folder.write("turned.jpg", photograph)).shape() == Shape{3, 1, 3});
}

TEST_CASE("A corrupt or enormous picture is refused", "[examples]") {
  const Scratch folder;
  const std::string png = encoded("png", Bytes(4, 0));
  for (const std::string& contents : {std::string(), std::string("words"), png.substr(0, 45)})
    CHECK_THROWS_AS(examples::read_image(folder.write("bad.png", contents)), std::runtime_error);

  std::string jpeg = encoded("jpeg", Bytes(4, 0));
  // The height and the width follow the frame's marker, length and depth.
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  CHECK_THROWS_WITH(examples::read_image(folder.write("huge.jpg", jpeg)),
                    Catch::Matchers::ContainsSubstring("60000 x 60000 pixels"));
}

}  // namespace troupe::test
