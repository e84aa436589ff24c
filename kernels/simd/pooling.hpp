#pragma once

#include "kernels/simd/panels.hpp"

namespace troupe::kernels::cpu::simd {

/// For each row, which has no offset, the greatest of its segments, element by element. NaN counts
/// as the greatest of all. The results lie one after another, and are pairs if the rows are.
void find_maxima(const Rows& rows, float* y);

}  // namespace troupe::kernels::cpu::simd
