// Between [item, position, hidden] and [item, head, position, feature].
#pragma once

#include "graph/ir/term.hpp"

namespace troupe::ir {

inline Term in_heads(Term x, std::int64_t heads) {
  // Without any positions, a -1 could stand for any number of features.
  const bool is_known = x.has_rank(3) && x.dims()[2] != dynamic;
  return x.reshaped({0, 0, heads, is_known ? x.dims()[2] / heads : -1}).transposed({0, 2, 1, 3});
}

inline Term from_heads(Term x) { return x.transposed({0, 2, 1, 3}).reshaped({0, 0, -1}); }

/// The rows of a table of cosines or sines at `positions`, which are [item, position], for all
/// heads.
inline Term angles_at(Term table, Term positions) {
  return table.picked(0, positions).unsqueezed({1});
}

}  // namespace troupe::ir
