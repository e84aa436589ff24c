#pragma once

#include "serving/models/embedder_folder.hpp"
#include "serving/models/sequences.hpp"

namespace troupe::serving {

/// Turns texts into vectors, in a pipeline that tokenises, encodes and pools.
class Embedder {
 public:
  struct Embeddings {
    /// In float32, for each text.
    std::vector<Tensor> vectors{};
    std::size_t tokens = 0;
    /// If there is one, the vectors are incomplete.
    std::optional<Error> error{};
  };

  static constexpr std::size_t most_texts = 2048;

  Embedder(const Runtime& runtime, const std::filesystem::path& folder,
           const EmbedderFolder& contents, const ModelOptions& options);

  std::size_t dimensions() const { return dimensions_; }
  std::size_t max_tokens() const { return max_tokens_; }
  /// How many texts have not reached the model.
  std::size_t waiting() const;

  /// A text with too many tokens is an error, and is not cut short.
  Cancel embed(const std::vector<std::string_view>& texts, const RequestOptions& options,
               std::function<void(const Embeddings&)> done) const;

 private:
  Pipeline pipeline_;
  std::size_t max_tokens_;
  std::size_t dimensions_;
};

}  // namespace troupe::serving
