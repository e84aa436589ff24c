#pragma once

#include <span>

#include "kernels/context.hpp"
#include "troupe/stages.hpp"

namespace troupe::actors {

/// A value for each of a model's inputs, in its order, or none where an item gives none.
using Arguments = std::vector<Value>;

/// Joins the arguments of several items into those of one request, and splits its outputs again.
class Batcher {
 public:
  /// Throws unless the model can be batched like this. Constant inputs are left alone.
  Batcher(const Model& model, const stages::Infer& options);

  /// The type of an input in an item, which is a batch of one.
  Type item_type(std::size_t input, Type declared) const;
  /// Throws unless an item's argument can be stacked.
  void check(std::size_t input, const Value& value) const;
  /// A term of a sum over an item's inputs, which is the same for items that can be stacked
  /// together, with or without padding, and nearly always different for others.
  std::size_t group_of(std::size_t input, const Value& value, bool pads) const;
  /// That sum, without padding.
  std::size_t group_of(const Arguments& item) const;

  std::size_t input_axis(std::size_t input) const { return inputs_[input].batch; }
  std::size_t output_axis(std::size_t output) const { return outputs_[output].batch; }
  /// An input that every item gives, if there is one.
  std::optional<std::size_t> counted_input() const { return counted_; }
  bool has_padding() const { return measured_.has_value(); }
  /// Whether the items differ along a padded axis.
  bool needs_padding(std::span<const Arguments> items) const;
  /// What each input of an item is once it has been padded. One that they do not give has no shape.
  /// Throws if the items cannot be stacked.
  std::vector<Type> padded_types(std::span<const Arguments> items) const;

  // These take two items or more.

  Arguments stack(std::span<const Arguments> items, const kernels::Context& context) const;
  /// Each item's outputs. They are copies, so that one that is kept does not hold the whole batch.
  std::vector<std::vector<Value>> split(const Outputs& outputs, std::span<const Arguments> items,
                                        const kernels::Context& context) const;

 private:
  struct Axes {
    std::string name;
    std::size_t batch = 0;
    std::optional<std::size_t> padded{};
    /// Of a padded input: a scalar.
    Tensor filler{};
  };

  Shape padded_shape(std::size_t input, std::span<const Arguments> items) const;
  Tensor stack(std::size_t input, std::span<const Arguments> items,
               const kernels::Context& context) const;
  std::int64_t length_of(const Arguments& item) const;

  std::vector<Axes> inputs_;
  std::vector<Axes> outputs_;
  /// The padded input that gives an item its length.
  std::optional<std::size_t> measured_;
  std::optional<std::size_t> counted_;
  std::vector<std::int64_t> buckets_;
};

}  // namespace troupe::actors
