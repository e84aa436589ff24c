#include "examples/common/wordpiece.hpp"

#include "tests/support/support.hpp"

namespace troupe::test {

TEST_CASE("WordPiece folds case and accents, splits punctuation and takes the longest pieces",
          "[examples]") {
  const Scratch folder;
  const examples::WordPiece tokeniser(
      folder.write("vocab.txt", "[UNK]\n[CLS]\n[SEP]\ncafe\nun\n##able\n##a\n!\n中\r\n"));
  using Ids = std::vector<std::int64_t>;
  CHECK(tokeniser.encode("  CAFÉ!unable\t中中", 99) == Ids{1, 3, 7, 4, 5, 8, 8, 2});
  CHECK(tokeniser.encode("unablex una", 99) == Ids{1, 0, 4, 6, 2});
  CHECK(tokeniser.encode("", 99) == Ids{1, 2});
  CHECK(tokeniser.encode("! ! ! !", 4) == Ids{1, 7, 7, 2});
  CHECK_THROWS_WITH(tokeniser.encode("\xFF", 99), "the text is not valid UTF-8");
}

TEST_CASE("WordPiece puts a long run of combining marks in order", "[examples]") {
  // These two spacing marks are kept, and are of the classes 216 and 226.
  const std::string stem = "\U0001D165";
  const std::string dot = "\U0001D16D";
  const Scratch folder;
  const examples::WordPiece tokeniser(
      folder.write("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na" + stem + dot + "\n"));
  // Sorting these by exchanging neighbours would take hours.
  std::string text = "a" + dot;
  for (int pair = 0; pair < 1'000'000; ++pair) text += "\u0301\u0316";
  CHECK(tokeniser.encode(text + stem, 99) == std::vector<std::int64_t>{1, 3, 2});
}

}  // namespace troupe::test
