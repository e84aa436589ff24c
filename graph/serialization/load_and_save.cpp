// `Graph::load` and `Graph::save`, which choose among the formats.

#include <strings.h>

#include "graph/builder/builder.hpp"
#include "graph/mxnet/import.hpp"
#include "graph/mxnet/symbol_file.hpp"
#include "graph/serialization/graph_file.hpp"
#include "graph/serialization/importer.hpp"
#include "support/fail.hpp"

namespace troupe {

Graph GraphAccess::load(const std::filesystem::path& path, const LoadOptions& options,
                        ir::StoredWeights& weights) {
  if (mxnet::is_symbol_file(path)) return mxnet::load_checkpoint(path, options.params);
  require(options.params.empty(), "{} is not an MXNet symbol, so it takes no params",
          path.string());
  require(path.extension() != ".params",
          "{} holds only weights; load the symbol JSON that goes with it", path.string());
  require(path.extension() != ".safetensors", "{} holds only tensors, and no graph", path.string());
  return wrap(ir::is_graph_file(path)
                  ? ir::read_graph_file(path, weights)
                  : ir::onnx_importer().load_model(path, options.map_weights, weights));
}

Graph Graph::load(const std::filesystem::path& path, const LoadOptions& options) {
  ir::StoredWeights weights;
  Graph graph = GraphAccess::load(path, options, weights);
  weights.take_checksums();
  return graph;
}

void Graph::save(const std::filesystem::path& path) const {
  const bool is_onnx = strcasecmp(path.extension().c_str(), ".onnx") == 0;
  (is_onnx ? ir::onnx_importer().save_model : ir::write_graph_file)(GraphAccess::ir(*this), path);
}

}  // namespace troupe
