#pragma once

#include "kernels/cpu/attention/heads.hpp"
#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu {

/// One head's keys and values in panels, which a thread keeps for all of that head's queries.
class PackedHead {
 public:
  /// Whether every query sees every key, as it must here.
  static bool suits(const Heads& heads);

  /// With `pairs`, both products are rounded to bfloat16. `rows` is the most that come at once.
  PackedHead(const Context& context, const Heads& heads, std::int64_t rows, bool pairs);

  /// Packs a head, unless that is the one that it has.
  void turn_to(std::int64_t key_head);

  /// In both, `keys` is a segment.
  void score(simd::Rows queries, Interval keys, const Matrix& scores) const;
  /// It may overwrite the weights.
  void mix(const Matrix& weights, std::int64_t rows, Interval keys, const simd::Finish& sums) const;

 private:
  /// How many words so many elements of depth take.
  std::int64_t words(std::int64_t depth) const { return pairs_ ? (depth + 1) / 2 : depth; }
  float* keys_from(std::int64_t key) const;
  float* values_from(std::int64_t key) const;

  const Heads& heads_;
  bool pairs_;
  std::int64_t key_head_ = -1;
  Tensor keys_;
  Tensor values_;
  /// For a segment on its way to those: widened, and in plain panels.
  Tensor widened_;
  Tensor plain_;
  Tensor paired_queries_;
};

}  // namespace troupe::kernels::cpu
