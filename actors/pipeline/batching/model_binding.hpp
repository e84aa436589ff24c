#pragma once

#include "actors/pipeline/batching/batch_guard.hpp"
#include "actors/pipeline/batching/fields.hpp"
#include "graph/cluster/subgraph.hpp"

namespace troupe::actors {

/// What a model's stage keeps for a stream: a value for each feedback, or nothing at first.
using FeedbackState = std::vector<Value>;

/// A model in a stage: which fields, constants and states are its inputs, and what becomes of its
/// outputs. Only its guard changes. A swap makes another, and a batch holds the one that it started
/// with.
class ModelBinding {
 public:
  /// What one item comes to.
  struct Outcome {
    Item item;
    FeedbackState state;
  };

  /// Throws if the options do not fit the model. It takes the place of their own.
  ModelBinding(const std::string& stage, Model loaded, stages::Infer given);

  /// Whether a stream's items must run one after another.
  bool has_state() const;
  const std::vector<Port>& takes() const { return takes_; }
  std::vector<Port> gives(const KnownFields& taken) const;
  /// Throws unless the states that `older` leaves can be given to this one.
  void require_states_of(const ModelBinding& older) const;

  /// Items may share a batch if this is the same.
  std::size_t group_of(const Item& item, const FeedbackState& state) const;
  /// Whether it is known that no other item can share a batch with this one.
  bool runs_singly(const Item& item, const FeedbackState& state) const;
  /// Throws if the item does not fit the model.
  Arguments arguments_for(const Item& item, const FeedbackState& state) const;

  /// For a stage that batches. It must admit any two items or more before they run together.
  BatchGuard& guard() const { return *guard_; }
  const Model& model_for(std::size_t items) const {
    return items > 1 ? guard_->batch_model() : model;
  }
  Inputs request_for(std::span<const Arguments> items, const kernels::Context& context) const;
  /// Each item's outputs.
  std::vector<std::vector<Value>> split(const Outputs& outputs, std::span<const Arguments> items,
                                        const kernels::Context& context) const;
  /// For each output, whether it is a cache that a request must leave as it is.
  std::vector<bool> kept_caches() const;
  /// The states that workers may keep. A batch needs them here, to stack them.
  std::span<const ir::Carry> resident_states() const { return resident_states_; }
  Outcome outcome_of(const Item& item, std::vector<Value> outputs) const;

  const Model model;
  const stages::Infer options;

 private:
  /// Where an input comes from, unless it is a constant.
  struct Source {
    std::size_t input;
    std::string field{};
    /// In place of a field, the number of a feedback.
    std::optional<std::size_t> state{};
  };
  struct Loop {
    std::size_t input;
    std::size_t output;
    /// Its dtype, if the state is a cache that grows in place.
    std::optional<DType> cache{};
  };

  void add_feedback(const Feedback& feedback);
  Type item_type(std::size_t input) const;
  std::size_t group_of(const Item& item, const FeedbackState& state, bool pads) const;
  const Value* value_of(const Source& source, const Item& item, const FeedbackState& state) const;

  /// Both are null unless the stage batches.
  std::unique_ptr<const Batcher> batcher_;
  std::unique_ptr<BatchGuard> guard_;
  std::vector<Loop> loops_;
  std::vector<ir::Carry> resident_states_;
  FeedbackState initial_state_;
  std::vector<Source> sources_;
  std::vector<Port> takes_;
  std::vector<std::string> output_fields_;
};

}  // namespace troupe::actors
