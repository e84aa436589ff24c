#include <cstdlib>
#include <set>
#include <sstream>

#include "graph/op_registry.hpp"
#include "tests/cluster/workers.hpp"

namespace troupe::test {
namespace {

/// Adds the operators of `nodes` and of their bodies to `ops`, and says whether Troupe has them
/// all.
bool has_all(const std::vector<NodeInfo>& nodes, std::set<std::string>& ops) {
  return std::ranges::all_of(nodes, [&](const NodeInfo& node) {
    ops.insert(node.op);
    const bool is_declared =
        std::ranges::count(ir::OpRegistry::builtin().all(), node.op, &ir::OpDef::name) > 0;
    return is_declared && std::ranges::all_of(node.bodies, [&](const NodeInfo::Body& body) {
             return has_all(body.nodes, ops);
           });
  });
}

}  // namespace

TEST_CASE("ONNX's cases pass for every operator that Troupe has", "[conformance]") {
  const char* const data = std::getenv("TROUPE_ONNX_CASES");
  if (data == nullptr)
    SKIP("TROUPE_ONNX_CASES does not name onnx/backend/test/data; ./dev test sets it");

  Strings arguments{"verify"};
  const auto [optimize, worker_count] =
      GENERATE(std::pair{true, 0}, std::pair{false, 0}, std::pair{true, 2});
  if (!optimize) arguments.emplace_back("--no-optimize");
  const Workers workers(worker_count);
  for (const std::string& address : workers.addresses())
    arguments.push_back("--workers=" + address);
  std::size_t cases = 0;
  std::set<std::string> covered;
  for (const char* const suite : {"node", "simple"}) {
    for (const auto& folder :
         std::filesystem::directory_iterator(std::filesystem::path(data) / suite)) {
      std::set<std::string> ops;
      if (!has_all(Graph::load(folder.path() / "model.onnx").nodes(), ops)) continue;
      covered.merge(ops);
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
    CHECK(
        (def.traits.internal || def.traits.is_not_onnx || covered.contains(std::string(def.name))));
  }
}

}  // namespace troupe::test
