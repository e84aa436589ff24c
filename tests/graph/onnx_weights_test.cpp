#include <onnx/onnx_pb.h>

#include <fstream>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

/// It gives its initializer, which is [2, 3], and holds 5 and 7 at these indices.
std::string model_with_sparse(const Tensor& indices) {
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(onnx_model("g () => (float[2, 3] y) { y = Identity(w) }")));
  onnx::SparseTensorProto& sparse = *model.mutable_graph()->add_sparse_initializer();
  sparse.add_dims(2);
  sparse.add_dims(3);
  REQUIRE(sparse.mutable_values()->ParseFromString(onnx_tensor(floats({5, 7}))));
  REQUIRE(sparse.mutable_indices()->ParseFromString(onnx_tensor(indices)));
  sparse.mutable_values()->set_name("w");
  return model.SerializeAsString();
}

}  // namespace

TEST_CASE("A sparse initializer has places or coordinates, which are checked", "[onnx]") {
  const Scratch folder;
  const auto result = [&](const Tensor& indices) {
    return runtime().load(folder.write("m.onnx", model_with_sparse(indices))).run({})["y"];
  };
  const Tensor dense = floats({2, 3}, {0, 5, 0, 0, 0, 7});
  CHECK(result(integers({1, 5})) == dense);
  CHECK(result(integers({0, 1, 1, 2}).reshape({2, 2})) == dense);
  CHECK_FAILS(result(integers({1, 6})), invalid_model, "the index 6 lies outside [2, 3]");
  CHECK_FAILS(result(integers({0, 3, 1, 2}).reshape({2, 2})), invalid_model, "the index 3");
  CHECK_FAILS(result(integers({1})), invalid_model, "not the indices of 2 values");
}

TEST_CASE("A model of 3 GiB can run from the pages of its external data", "[onnx]") {
  constexpr std::int64_t rows = std::int64_t{3} << 27;
  const Scratch folder;
  const Tensor last_row = floats({1, 2}, {4, 9});
  // All but that row is a hole, which takes no room.
  std::ofstream(folder / "w.bin", std::ios::binary)
      .seekp(4 + (rows - 1) * 8)
      .write(reinterpret_cast<const char*>(last_row.bytes().data()), 8);
  const auto file = folder.write(
      "m.onnx",
      onnx_model("g (int64[n] ids) => (float[n, 2] y) <float[" + std::to_string(rows) +
                 R"(, 2] w = ["location": "w.bin", "offset": "4"]> { y = Gather(w, ids) })"));
  const Model model = runtime().compile(Graph::load(file, {.map_weights = true}));
  CHECK(model.run({{"ids", integers({rows - 1, 5})}})["y"] == floats({2, 2}, {4, 9, 0, 0}));

  std::ifstream maps("/proc/self/maps");
  const std::string mappings(std::istreambuf_iterator<char>(maps), {});
  CHECK(mappings.find(canonical(folder / "w.bin").string()) != std::string::npos);
}

}  // namespace troupe::test
