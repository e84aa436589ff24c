#pragma once

#include "serving/models/options.hpp"
#include "serving/models/sequences.hpp"

namespace troupe::serving {

/// A model's file, which takes tensors and gives tensors. It runs as the one stage of a pipeline.
class TensorModel {
 public:
  /// It takes the sequences of `older`, which from then on runs the new model too. If it throws,
  /// `older` is as it was.
  TensorModel(const Runtime& runtime, const std::string& name, const std::filesystem::path& file,
              const ModelOptions& options, const TensorModel* older);

  /// Without the states.
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return model_.outputs(); }
  const std::vector<Feedback>& feedback() const { return feedback_; }
  /// How many requests have not started.
  std::size_t waiting() const;

  /// Throws if the request does not start.
  Cancel run(Inputs inputs, const std::optional<SequenceStep>& step,
             const PipelineRequestOptions& options, Done done) const;

 private:
  Model model_;
  std::vector<Feedback> feedback_;
  std::vector<Port> inputs_;
  std::shared_ptr<Sequences> sequences_;
  std::shared_ptr<Pipeline> pipeline_;
  /// For the requests that are a batch of one, if they are to be batched.
  std::optional<Pipeline> batching_;
};

}  // namespace troupe::serving
