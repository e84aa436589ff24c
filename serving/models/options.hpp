#pragma once

#include "troupe/stages.hpp"

namespace troupe::serving {

/// How a sentence's vector is made from those of its tokens.
enum class Pooling : std::uint8_t { mean, first, last };

/// The same for every model.
struct ModelOptions {
  CompileOptions compile{};
  /// The most that any request may take.
  std::optional<std::chrono::nanoseconds> deadline{};
  /// For each model: how many may be unanswered, and how many sequences may be open.
  std::size_t max_requests = 256;
  std::size_t max_sequences = 1024;
  std::chrono::nanoseconds sequence_timeout = std::chrono::seconds(60);
  /// By default 32 on a GPU, and 1 on the CPU, where requests share their products instead.
  std::optional<std::size_t> max_batch{};
  /// Each is for the models that have its output and its input.
  std::vector<Feedback> feedback{};
  /// Of the zeros that a sequence starts with, by the input's name.
  std::map<std::string, Shape> state_shapes{};
  /// For an embedder whose folder does not say.
  std::optional<Pooling> pooling{};

  std::size_t batch_size() const {
    return max_batch.value_or(compile.device.kind == Device::Kind::cpu ? 1 : 32);
  }
};

/// For a stage that does not batch. No stage may have more than 1,024.
inline std::size_t concurrency_for(const Model& model) {
  return std::min<std::size_t>(model.concurrency(), 1024);
}

}  // namespace troupe::serving
