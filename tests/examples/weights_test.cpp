#include <catch2/matchers/catch_matchers_string.hpp>

#include "examples/common/weights.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("Safetensors are read as float32, and a damaged file is named", "[examples]") {
  const Scratch folder;
  const std::string header =
      R"({"__metadata__": {}, "w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})";
  const std::string bytes =
      static_cast<char>(header.size()) + std::string(7, '\0') + header + "\x80\x3F\x20\xC0";
  CHECK(examples::read_weights(folder.write("whole", bytes)).at("w") == floats({1, -2.5}));
  CHECK_THROWS_WITH(
      examples::read_weights(folder.write("cut", bytes.substr(0, bytes.size() - 1))),
      ContainsSubstring("cut as a safetensors file: tensor \"w\": the file is truncated"));
  CHECK_THROWS_WITH(examples::read_weights(folder.write("page", "<!DOCTYPE html>")),
                    ContainsSubstring("page as a safetensors file: it is an HTML"));
}

}  // namespace troupe::test
