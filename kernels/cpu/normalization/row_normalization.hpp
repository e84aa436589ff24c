#pragma once

// Normalisations of contiguous rows of float32, each in one visit while the row is in cache. They
// are null for any other call.

#include "kernels/call.hpp"

namespace troupe::kernels::cpu {

/// LayerNormalization over the axes from `axis` on, or RMSNormalization if it does not centre.
Step normalize_rows(const Call& call, std::int64_t axis, float epsilon, bool centres);
Step normalize_groups(const Call& call, std::int64_t groups, float epsilon);
/// A logarithmic one may be along any axis.
Step softmax_of_rows(const Call& call, std::size_t axis, bool logarithmic);

}  // namespace troupe::kernels::cpu
