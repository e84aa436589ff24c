#pragma once

#include "serving/http/message.hpp"
#include "serving/models/sequences.hpp"

namespace troupe::serving {

/// The header that says where a body's JSON ends and its binary data begin.
inline constexpr std::string_view json_length_header = "inference-header-content-length";

/// A request of the Open Inference Protocol, with Triton's extensions.
struct InferenceRequest {
  struct Output {
    std::string name;
    bool is_binary;
  };

  /// Throws a `Refusal` unless it is well formed and its inputs fit `ports`.
  static InferenceRequest decode(std::string_view body, std::string_view json_length,
                                 const std::vector<Port>& ports);

  std::optional<std::string> id{};
  Inputs inputs{};
  /// Empty for all of them, which are then binary if `prefers_binary` says so.
  std::vector<Output> outputs{};
  bool prefers_binary = false;
  PipelineRequestOptions options{};
  std::optional<SequenceStep> step{};
};

}  // namespace troupe::serving
