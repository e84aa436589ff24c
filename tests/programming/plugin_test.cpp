#include "tests/support/programming.hpp"

namespace troupe::test {

TEST_CASE("A plugin's operator takes parameters, and runs forward and backward", "[plugin]") {
  CHECK(load_plugin(built_library("scale")) == Strings{"example.Scale"});
  const Array x = runtime().array(floats({1, 2}));
  const CustomPass pass = Operator("example.Scale").set("factor", 3).input(x).invoke_for_training();
  CHECK(pass.outputs()[0].read() == floats({3, 6}));

  const Array gradient = runtime().array(floats({100, 100}));
  pass.backward({x}, {{gradient, WriteRequest::add}});
  CHECK(gradient.read() == floats({103, 106}));

  CHECK_FAILS(Operator("example.Scale").set("factor", "much").input(x).invoke(), custom_failed,
              "factor must be a number");
  CHECK_FAILS(invoke(ops::Custom{"example.Scale"}, runtime().array(integers({1}))),
              invalid_argument, "is int64, but must be float32");
}

TEST_CASE("A plugin can read strings, keep state, allocate and finish later", "[plugin]") {
  load_plugin(built_library("tally"));
  Graph graph;
  const Symbols outputs = Operator("test.Tally").add_to(graph);
  graph.output("marks", outputs.at(0));
  graph.output("calls", outputs.at(1));
  const Model model = runtime().compile(graph);
  const auto run = [&](const Strings& texts) {
    return model.run({{"text", Tensor::of<std::string>({std::ssize(texts)}, texts)}});
  };

  CHECK(run({"ab", "c"})["marks"] == integers({1, 1, 1}));
  CHECK_FAILS(run({""}), custom_failed, "there is nothing to count");
  CHECK(run({"d"})["calls"].item<std::int64_t>() == 3);
  CHECK(model.states()["bytes"].item<std::int64_t>() == 4);
}

TEST_CASE("What is not a plugin of this version is refused", "[plugin]") {
  const Scratch scratch;
  CHECK_FAILS(load_plugin(built_library("from_the_future")), unsupported,
              "it was built for version 2 of the plugin ABI, but this Troupe has version 1");
  CHECK_FAILS(load_plugin(built_library("troupe")), io, "troupe_plugin");
  CHECK_FAILS(load_plugin(scratch / "missing.so"), io, "missing.so");
  CHECK_FAILS(load_plugin(scratch.write("text.so", "words")), io, "text.so");
}

}  // namespace troupe::test
