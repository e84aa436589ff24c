#pragma once

#include <array>

#include "kernels/cpu/attention/packed_head.hpp"
#include "kernels/cpu/products/panel_matrix.hpp"

namespace troupe::kernels::cpu {

/// One thread's memory for a segment.
struct AttentionRoom {
  /// The gap keeps rows apart in the cache's sets.
  static constexpr std::int64_t scores_stride = key_segment + 16;

  AttentionRoom(const Context& context, const Heads& heads, std::int64_t rows);

  Tensor memory;
  float* scores;
  /// For keys and then values, in panels and in float32.
  float* packed;
  float* widened;
  /// A row for each query.
  float* sums;
  /// Null if each block packs keys and values for itself.
  PackedHead* head = nullptr;
};

/// Some rows of one head of keys, few enough for their scores to stay in the cache.
class QueryBlock {
 public:
  static constexpr std::int64_t most_rows = most_block_rows;

  QueryBlock(const Heads& heads, std::int64_t key_head, Interval rows);

  /// The numbers of the segments that its queries see. There is at least one.
  Interval segments() const;

  /// Weighs one segment's keys, and writes each row's weighted sum of their values. `sums` is a
  /// dense matrix, or null for the rows of the result.
  void weigh(std::int64_t segment, const AttentionRoom& room, float* sums,
             simd::Weighing* weighings) const;
  /// Adds a later segment to what the result and `totals` have.
  void merge(const float* sums, const simd::Weighing* weighings, simd::Weighing* totals) const;
  /// Divides the result by the sums of the weights.
  void finish(const simd::Weighing* totals) const;

 private:
  /// The keys among `keys` that any of `rows` sees.
  Interval seen_by(Interval rows, Interval keys) const;
  void score(Interval keys, std::int64_t origin, const AttentionRoom& room) const;
  void mix(Interval keys, std::int64_t origin, const AttentionRoom& room,
           const simd::Finish& sums) const;
  /// For a row whose weights have no proper sum. Says whether it has written the result.
  bool settle_degenerate(std::int64_t row) const;

  const Heads& heads_;
  std::int64_t key_head_;
  Interval rows_;
  // Each by row, from 0.
  std::array<const float*, most_rows> queries_;
  std::array<const float*, most_rows> masks_;
  std::array<float*, most_rows> results_;
  std::array<Interval, most_rows> visible_;
};

}  // namespace troupe::kernels::cpu
