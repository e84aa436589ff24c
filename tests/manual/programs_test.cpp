// Runs the manual's two complete programs.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <iostream>
#include <sstream>
#include <string>
#include <troupe/troupe.hpp>
#include <vector>

#include "tests/support/scratch.hpp"

// The programs' own includes are among those above, so they add nothing to these namespaces.
namespace readme {
#include "manual/README-1.inc"
}

namespace quick_start {
#include "manual/quick-start-1.inc"
}

namespace troupe::test {
namespace {

/// Takes the place of standard output while it lives.
struct CapturedOutput {
  CapturedOutput() = default;
  CapturedOutput(const CapturedOutput&) = delete;
  CapturedOutput& operator=(const CapturedOutput&) = delete;
  ~CapturedOutput() { std::cout.rdbuf(original); }

  std::ostringstream text;
  std::streambuf* original = std::cout.rdbuf(text.rdbuf());
};

/// What `program` prints, given a model that negates its input and these files of `folder`.
std::string printed_by(int (*program)(int, char**), const Scratch& folder,
                       const std::vector<std::string>& files) {
  Graph graph;
  graph.output("scores",
               graph.add(ops::Neg{}, graph.input("images", DType::float32, {dynamic, 2})));
  graph.save(folder / "model.onnx");

  std::vector<std::string> arguments{"classify", folder / "model.onnx"};
  for (const std::string& file : files) arguments.push_back(folder / file);
  std::vector<char*> pointers;
  for (std::string& argument : arguments) pointers.push_back(argument.data());

  const CapturedOutput output;
  const int status = program(static_cast<int>(pointers.size()), pointers.data());
  return status == 0 ? output.text.str() : "exit status " + std::to_string(status);
}

TEST_CASE("The README's program keeps its files in order, and a damaged one fails alone") {
  const Scratch folder;
  write_npy(folder / "first.npy", Tensor::of<float>({1, 2}, {1, 2}));
  folder.write("damaged.npy", "no array");
  write_npy(folder / "last.npy", Tensor::of<float>({1, 2}, {3, 4}));
  CHECK_THAT(printed_by(readme::main, folder, {"first.npy", "damaged.npy", "last.npy"}),
             Catch::Matchers::Matches("float32\\[1, 2\\] \\{-1, -2\\}\n"
                                      ".*damaged\\.npy.*\n"
                                      "float32\\[1, 2\\] \\{-3, -4\\}\n"));
}

TEST_CASE("The quick start's program prints the model's outputs") {
  const Scratch folder;
  write_npy(folder / "cat.npy", Tensor::of<float>({1, 2}, {1, 2}));
  CHECK(printed_by(quick_start::main, folder, {"cat.npy"}) == "scores: float32[1, 2] {-1, -2}\n");
}

}  // namespace
}  // namespace troupe::test
