#pragma once

#include <functional>

#include "cli/commands.hpp"

namespace troupe::cli {

/// Runs `work`, and writes its trace if the settings ask for one, even if it throws.
void traced(const Runtime& runtime, const Settings& settings, const std::function<void()>& work);

}  // namespace troupe::cli
