#include "tests/support/scratch.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace troupe::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "troupe-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Scratch::write(const std::string& name, std::string_view contents) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

std::string Scratch::read(const std::string& name) const {
  return (std::ostringstream() << std::ifstream(path_ / name, std::ios::binary).rdbuf()).str();
}

}  // namespace troupe::test
