#pragma once

#include "kernels/call.hpp"

namespace troupe::kernels::cpu::onednn {

/// oneDNN's maxima drop NaN, and start from the lowest finite number. This step runs `tuned` on a
/// first input that is finite, and `general` on any other. It is `general` if `tuned` is null.
Step while_finite(Step tuned, Step general);

}  // namespace troupe::kernels::cpu::onednn
