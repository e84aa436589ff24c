// What the attention operators share. Inside them, queries, keys and values are all
// [batch, head, position, feature].
#pragma once

#include <cmath>
#include <limits>

#include "graph/ir/term.hpp"

namespace troupe::onnx_import {

/// What is added to the score of a key that a query may not see.
inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// From [batch, position, hidden].
inline ir::Term in_heads(ir::Term x, std::int64_t heads) {
  // Without any positions, a -1 could stand for any number of features.
  const bool is_known = x.has_rank(3) && x.dims()[2] != dynamic;
  return x.reshaped({0, 0, heads, is_known ? x.dims()[2] / heads : -1}).transposed({0, 2, 1, 3});
}

inline ir::Term from_heads(ir::Term x) { return x.transposed({0, 2, 1, 3}).reshaped({0, 0, -1}); }

/// Keys or values, with each head repeated for the group of the query's heads that shares it.
inline ir::Term for_each_head(ir::Term x, ir::Term query) {
  if (x.dims()[1] != dynamic && x.dims()[1] == query.dims()[1]) return x;
  return x.unsqueezed({2})
      .expanded(x.list({1, 1, query.length(1) / x.length(1), 1, 1}))
      .shaped({x.length(0), query.length(1), x.length(2), x.length(3)});
}

/// One over the square root of the number of a query's features.
inline ir::Term usual_scale(ir::Term query) {
  const std::int64_t features = query.dims()[3];
  return features != dynamic ? query.number(1 / std::sqrt(features))
                             : 1 / square_root(query.length(3).as(query.dtype()));
}

}  // namespace troupe::onnx_import
