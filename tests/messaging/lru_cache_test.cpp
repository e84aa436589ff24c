#include "support/lru_cache.hpp"

#include <catch2/catch_test_macros.hpp>
#include <string>

namespace troupe::test {

TEST_CASE("A full cache gives back the values that were used longest ago", "[cache]") {
  LruCache<std::string, int> cache(6);
  CHECK(cache.add("a", 1, 2).empty());
  CHECK(cache.add("b", 2, 2).empty());
  CHECK(cache.add("c", 3, 2).empty());
  REQUIRE(cache.find("a") != nullptr);

  const auto ousted = cache.add("d", 4, 3);
  REQUIRE(ousted.size() == 2);
  CHECK(ousted.front().key == "b");
  CHECK(ousted.back().key == "c");
  CHECK(cache.find("b") == nullptr);
  CHECK(cache.size() == 5);
}

TEST_CASE("A cache takes neither a key twice nor a value that is past its limit", "[cache]") {
  LruCache<std::string, int> cache(2);
  cache.add("a", 1);
  CHECK(cache.add("a", 2).size() == 1);
  CHECK(cache.add("b", 3, 3).size() == 1);
  REQUIRE(cache.find("a") != nullptr);
  CHECK(*cache.find("a") == 1);
  CHECK(cache.size() == 1);
}

}  // namespace troupe::test
