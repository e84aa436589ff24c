#pragma once

// A value as it is for an item alone, beside the same value for a batch of such items.

#include "graph/ir/ir.hpp"

namespace troupe::ir {

/// How a batch's tensor is made of those that its items have alone.
struct Stacking {
  /// For `run`, if the elements are the same all along the axis.
  static constexpr std::int64_t any_run = 0;

  std::size_t axis = 0;
  /// The items take turns along the axis, each with this many positions.
  std::int64_t run = 1;

  friend bool operator==(const Stacking&, const Stacking&) = default;
};

/// Why a value in a batch may be other than the items' own.
struct Obstacle {
  const Node* node;
  /// What the node does, as the end of a sentence.
  std::string_view fault;
};

/// Such as `Softmax "scores" may mix the items`.
std::string to_string(const Obstacle& obstacle);

/// With neither a stacking nor an obstacle, the value is shared: the same alone and in the batch.
/// Its elements are known only if it is small and depends on no item's.
struct Pairing {
  bool is_absent() const { return alone.type.kind == Value::Kind::none; }
  bool is_shared() const { return !stacking && !obstacle; }
  bool is_known() const { return alone.value && batch.value; }
  bool has_fixed_shapes() const { return is_fixed(alone.type) && is_fixed(batch.type); }
  static bool is_fixed(const Type& type) {
    return type.kind == Value::Kind::tensor && type.shape && type.shape->is_static();
  }

  Fact alone{};
  Fact batch{};
  std::optional<Stacking> stacking{};
  std::optional<Obstacle> obstacle{};
};

using Pairings = std::vector<Pairing>;

/// The one axis on which `batch` is `count` times as long as `alone`, if they differ in no other.
std::optional<std::size_t> stacked_axis(const Shape& alone, const Shape& batch, std::int64_t count);

/// Where the items lie after a reshape of `before` to `after`, which are the shapes alone, given
/// that they lie along `axis` if they lie along any.
std::optional<Stacking> reshaped(Stacking stacking, const Shape& before, const Shape& after,
                                 std::size_t axis);

/// How `batch` is made of `count` times `alone`, if it is. Each item has `step` more in every
/// element than the one before it.
std::optional<Stacking> stacking_of(const Tensor& alone, const Tensor& batch, std::int64_t count,
                                    std::int64_t step = 0);

/// For a batch of tensors of this shape, a number for each element: its place in its item, after
/// the elements of the earlier items.
Tensor numbered(const Shape& alone, Stacking stacking, std::int64_t count);

}  // namespace troupe::ir
