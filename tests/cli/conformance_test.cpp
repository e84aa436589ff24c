#include <cstdlib>
#include <set>
#include <sstream>

#include "graph/op_registry.hpp"
#include "tests/cluster/workers.hpp"

namespace troupe::test {
namespace {

/// docs/operators.md has the reasons.
bool is_known_to_fail(std::string_view name) {
  return std::ranges::any_of(
      Strings{"test_ai_onnx_ml_tree_ensemble_", "test_bernoulli", "test_dft_inverse",
              "test_image_decoder_", "test_regex_full_match_"},
      [&](const std::string& start) { return name.starts_with(start); });
}

void collect_operators(const std::vector<NodeInfo>& nodes, std::set<std::string>& ops) {
  for (const NodeInfo& node : nodes) {
    ops.insert(node.op);
    for (const NodeInfo::Body& body : node.bodies) collect_operators(body.nodes, ops);
  }
}

std::filesystem::path onnx_cases() {
  const char* const data = std::getenv("TROUPE_ONNX_CASES");
  if (data == nullptr)
    SKIP("TROUPE_ONNX_CASES does not name onnx/backend/test/data; ./dev test sets it");
  return data;
}

/// What the suite gives to a model that has no input files.
Tensor ramp_of(const Shape& shape) {
  Tensor ramp = Tensor::uninitialized(DType::float32, shape);
  const auto count = static_cast<float>(ramp.size());
  for (float index = 0; float& value : ramp.edit<float>()) value = index++ / count;
  return ramp;
}

}  // namespace

TEST_CASE("ONNX's light models give the suite's outputs", "[conformance]") {
  const std::string name = GENERATE("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2",
                                    "resnet50", "shufflenet", "squeezenet", "vgg19", "zfnet512");
  CAPTURE(name);
  const std::string stem = onnx_cases() / "light" / ("light_" + name);
  const Model model = runtime().load(stem + ".onnx");
  const Port input = model.inputs().at(0);
  const Outputs outputs = model.run({{input.name, ramp_of(input.type.shape.value_or(Shape()))}});
  CHECK_THAT(outputs[model.outputs().at(0).name],
             Near(read_onnx_value(stem + "_output_0.pb").tensor(), 1e-3));
}

TEST_CASE("ONNX's cases pass but for those that the manual lists", "[conformance]") {
  const std::filesystem::path data = onnx_cases();
  Strings arguments{"verify"};
  const auto [optimize, worker_count] =
      GENERATE(std::pair{true, 0}, std::pair{false, 0}, std::pair{true, 2});
  if (!optimize) arguments.emplace_back("--no-optimize");
  const Workers workers(worker_count);
  for (const std::string& address : workers.addresses())
    arguments.push_back("--workers=" + address);
  std::size_t cases = 0;
  std::set<std::string> covered;
  for (const char* const suite : {"node", "simple", "pytorch-converted", "pytorch-operator"}) {
    for (const auto& folder : std::filesystem::directory_iterator(data / suite)) {
      if (is_known_to_fail(folder.path().filename().string())) continue;
      collect_operators(Graph::load(folder.path() / "model.onnx").nodes(), covered);
      arguments.push_back(folder.path());
      ++cases;
    }
  }

  const Finished verified = troupe_command(arguments);
  std::string not_passes;
  std::istringstream lines(verified.out);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("PASS ")) not_passes += line + '\n';
  }
  CHECK(not_passes == std::to_string(cases) + " passed, 0 failed\n");
  CHECK(verified.status == 0);
  CHECK((covered.contains("Loop") && covered.contains("If")));
  for (const ir::OpDef& def : ir::OpRegistry::builtin().all()) {
    CAPTURE(def.name);
    // The suite has no case for the first, and no case can fix the numbers of the others.
    if (def.name == "MaxRoiPool" || def.name.starts_with("Random")) continue;
    CHECK((def.traits.internal || def.traits.is_not_onnx || def.definition ||
           covered.contains(std::string(def.name))));
  }
}

}  // namespace troupe::test
