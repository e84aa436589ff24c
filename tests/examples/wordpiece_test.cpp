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

}  // namespace troupe::test
