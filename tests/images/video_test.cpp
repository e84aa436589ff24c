#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "examples/video_pipeline/video_writer.hpp"
#include "tests/support/scratch.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using Colour = std::array<std::uint8_t, 3>;

Tensor plain_frame(const Colour& colour, std::int64_t height, std::int64_t width) {
  return Tensor::wrap(DType::uint8, {height, width, 3}, {0, 0, 1}, colour.data()).contiguous();
}

}  // namespace

TEST_CASE("A video keeps its frames' colours and their uneven times") {
  av_log_set_level(AV_LOG_ERROR);
  const Scratch scratch;
  const std::vector<std::pair<Timestamp, Colour>> frames{
      {0ms, {200, 30, 30}}, {40ms, {30, 200, 30}}, {900ms, {30, 30, 200}}};
  examples::VideoWriter writer(scratch / "a: b.mp4", {25, 1});
  for (const auto& [time, colour] : frames) writer.write({time, plain_frame(colour, 47, 64)});
  writer.finish();

  examples::VideoReader reader(scratch / "a: b.mp4");
  for (const auto& [time, colour] : frames) {
    const examples::VideoFrame frame = reader.next().value_or(examples::VideoFrame());
    CHECK(frame.time == time);
    REQUIRE(frame.pixels.shape() == Shape{48, 64, 3});
    const Tensor middle = frame.pixels.narrow(0, 24, 1).narrow(1, 32, 1).contiguous();
    for (std::size_t band = 0; band < 3; ++band)
      CHECK(std::abs(middle.values<std::uint8_t>()[band] - colour[band]) <= 6);
  }
  CHECK_FALSE(reader.next());
}

TEST_CASE("A file that is no video is refused with the reason") {
  av_log_set_level(AV_LOG_QUIET);
  const Scratch scratch;
  scratch.write("notes.mp4", "These are not frames.");
  CHECK_THROWS_WITH(examples::VideoReader(scratch / "notes.mp4"),
                    Catch::Matchers::ContainsSubstring("cannot open it: Invalid data"));
}

}  // namespace troupe::test
