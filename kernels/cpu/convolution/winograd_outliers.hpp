#pragma once

#include <cstdint>
#include <vector>

#include "kernels/context.hpp"
#include "kernels/simd/products/winograd.hpp"

namespace troupe::kernels::cpu {

/// Winograd's algorithm mixes all the pixels of a tile, so each output gets the rounding errors of
/// pixels outside its window. That spoils it if they are NaN, infinite, or far larger than its own,
/// as a no-data value is. This gives a flag for each tile where it would, or nothing if none has
/// one.
std::vector<std::uint8_t> tiles_with_outliers(const Context& context,
                                              const simd::WinogradProblem& problem,
                                              std::int64_t images);

}  // namespace troupe::kernels::cpu
