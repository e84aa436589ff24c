#include <cstdlib>
#include <set>
#include <sstream>

#include "graph/op_registry.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {

TEST_CASE("ONNX's node cases pass for every operator that Troupe has", "[conformance]") {
  const char* const data = std::getenv("TROUPE_ONNX_CASES");
  if (data == nullptr)
    SKIP("TROUPE_ONNX_CASES does not name onnx/backend/test/data; ./dev test sets it");

  Strings arguments{"verify"};
  if (GENERATE(false, true)) arguments.emplace_back("--no-optimize");
  std::size_t cases = 0;
  std::set<std::string> covered;
  for (const auto& folder :
       std::filesystem::directory_iterator(std::filesystem::path(data) / "node")) {
    const std::vector<NodeInfo> nodes = Graph::load(folder.path() / "model.onnx").nodes();
    const auto is_foreign = [](const NodeInfo& node) {
      return ir::OpRegistry::builtin().find(node.op) == nullptr;
    };
    if (std::ranges::any_of(nodes, is_foreign)) continue;
    for (const NodeInfo& node : nodes) covered.insert(node.op);
    arguments.push_back(folder.path());
    ++cases;
  }

  const Finished verified = troupe_command(arguments);
  std::string not_passes;
  std::istringstream lines(verified.out);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("PASS ")) not_passes += line + '\n';
  }
  CHECK(not_passes == std::to_string(cases) + " passed, 0 failed\n");
  CHECK(verified.status == 0);
  for (const ir::OpDef& def : ir::OpRegistry::builtin().all()) {
    CAPTURE(def.name);
    CHECK((def.traits.internal || covered.contains(std::string(def.name))));
  }
}

}  // namespace troupe::test
