#pragma once

// The flags that several commands share.

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"

namespace troupe::cli {

/// For every command that makes a runtime.
void add_runtime_flags(CLI::App& command, RuntimeOptions& options);
/// For every command that loads a model. It includes those.
void add_model_flags(CLI::App& command, Settings& settings);
void add_trace(CLI::App& command, Settings& settings);
/// One that may be repeated, whose values have an equals sign.
void add_assignments(CLI::App& command, const std::string& flag, Assignments& values,
                     const std::string& form, const std::string& description);

}  // namespace troupe::cli
