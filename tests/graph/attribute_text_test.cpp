#include "graph/ir/attribute_text.hpp"

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

ir::AttributeText spelt(std::string_view text) { return {"pad", text, "another"}; }

}  // namespace

TEST_CASE("A list may have any of MXNet's spellings", "[attributes]") {
  using List = std::vector<std::int64_t>;
  for (const char* const text :
       {"(3, -4)", "(3,-4)", "[3,-4]", "(3L, -4L)", " +3, -4\n", "('3', '-4')"})
    CHECK(spelt(text).numbers<std::int64_t>() == List{3, -4});
  for (const char* const text : {"(3,)", "3", "3L"}) CHECK(spelt(text).number<std::int64_t>() == 3);
  for (const char* const text : {"()", "[]", "None", ""})
    CHECK(spelt(text).numbers<std::int64_t>().empty());
  CHECK(spelt("(None, 0, None)").optionals<std::int32_t>() ==
        std::vector<std::optional<std::int32_t>>{std::nullopt, 0, std::nullopt});
  CHECK(spelt("['a b', \"(c)\", '']").strings() == std::vector<std::string_view>{"a b", "(c)", ""});
}

TEST_CASE("Booleans have any letter case, and reals any notation", "[attributes]") {
  for (const char* const text : {"True", "true", "TRUE", "1"}) CHECK(spelt(text).flag());
  for (const char* const text : {"False", "fAlse", "0"}) CHECK_FALSE(spelt(text).flag());
  CHECK(spelt("2e-05").number<double>() == 2e-05);
  CHECK(spelt("(0.9, 64)").numbers<float>() == std::vector{0.9F, 64.0F});
}

TEST_CASE("Text of the wrong kind is refused with the attribute's name", "[attributes]") {
  CHECK_FAILS(spelt("yes").flag(), invalid_argument, R"(attribute pad is "yes"; expected another)");
  for (const char* const text : {"", "None", "1.5", "(1, 2)", "L", "+-1"})
    CHECK_FAILS(spelt(text).number<std::int64_t>(), invalid_argument, "attribute pad is");
  CHECK_FAILS(spelt("(1, None)").numbers<std::int64_t>(), invalid_argument, "attribute pad is");
  CHECK_FAILS(spelt("(1,,2)").numbers<std::int64_t>(), invalid_argument, "lacks an item");
  CHECK_FAILS(spelt("2147483648").number<std::int32_t>(), invalid_argument, "out of range");
}

}  // namespace troupe::test
