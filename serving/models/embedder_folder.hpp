#pragma once

#include "serving/models/options.hpp"

namespace troupe::serving {

/// A sentence embedder as sentence-transformers or optimum has written it.
struct EmbedderFolder {
  /// Nothing if the folder holds another kind of model.
  static std::optional<EmbedderFolder> read(const std::filesystem::path& folder,
                                            const ModelOptions& options);

  Graph graph;
  /// The graph's output, which has a vector for each token unless the graph pools them itself.
  std::string output;
  std::optional<Pooling> pooling{};
  bool normalizes = true;
  std::size_t max_tokens = 0;
};

}  // namespace troupe::serving
