#pragma once

// The one kernel behind every form of attention.
//
// Keys are taken in segments of a fixed length, counted from the first. Each segment gives a query
// a weighted sum of values, and those are merged in order. A query's result therefore has the same
// bits whichever queries are beside it, and however the work is spread over threads.

#include <cstdint>
#include <span>

#include "graph/ir/attention_ops.hpp"
#include "kernels/context.hpp"

namespace troupe::kernels::cpu {

struct AttentionOperands {
  /// These are [..., position, feature], with any strides. Their other axes broadcast to those of
  /// the result. The keys and the values may have 16 bits, and the rest are float32.
  Tensor query;
  Tensor key;
  Tensor value;
  /// It broadcasts to the scores, or is null.
  Tensor mask;
  /// Its rows are contiguous.
  Tensor result;
  /// So many neighbours along the last of those other axes share keys and values.
  std::int64_t group = 1;
  /// Each has no element, one for all, or one for each position along the first axis.
  std::span<const std::int64_t> starts{};
  std::span<const std::int64_t> lengths{};
  /// Null, or one for each head.
  const float* sinks = nullptr;
};

void attend(const Context& context, const ops::Attention& op, const AttentionOperands& operands);

}  // namespace troupe::kernels::cpu
