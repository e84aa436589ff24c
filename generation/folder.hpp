#pragma once

// What an exporter has written.

#include <map>

#include "troupe/generator.hpp"

namespace troupe::generation {

using Ids = std::vector<std::int64_t>;

/// From `generation_config.json`, `genai_config.json` and `config.json`, in that order.
struct Configuration {
  explicit Configuration(const std::filesystem::path& folder);

  std::size_t context_length = 4096;
  /// For the dimensions that a decoder's caches leave open. Each is 0 if no file says.
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  std::int64_t sliding_positions = 0;
  /// Of the decoder. Empty if no file says.
  std::string file_name;

  std::optional<std::int64_t> begin_token;
  /// What a decoder starts with after an encoder.
  std::optional<std::int64_t> start_token;
  Ids end_tokens;
  /// Never chosen, and not chosen first.
  Ids suppressed;
  Ids suppressed_at_first;
  /// By their positions among the decoder's tokens.
  std::map<std::size_t, std::int64_t> forced;
  Sampling sampling;
};

struct Networks {
  /// Loads the folder's ONNX files, unless `options` has graphs.
  Networks(const std::filesystem::path& folder, const Configuration& configuration,
           const GeneratorOptions& options);

  /// Null for a model that has only a decoder.
  const Graph* encoder = nullptr;
  const Graph* decoder = nullptr;
  /// Null unless the first step has a decoder of its own, or a branch of its own in that one. It
  /// then takes the whole prompt, since the other was traced for one token at a time.
  const Graph* first_decoder = nullptr;

 private:
  void load(const std::filesystem::path& folder, const Configuration& configuration);

  std::vector<std::unique_ptr<const Graph>> loaded_;
};

bool has_input(const Graph& graph, std::string_view name);

}  // namespace troupe::generation
