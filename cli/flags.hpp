#pragma once

// The flags that several commands share.

#include <CLI/CLI.hpp>

#include "cli/commands.hpp"

namespace troupe::cli {

/// A heading in the help.
inline constexpr const char* runtime_group = "HOW IT RUNS";

/// While it lasts, the help lists new flags under this heading.
class Heading {
 public:
  Heading(CLI::App& command, const char* name)
      : defaults_(*command.option_defaults()), outer_(defaults_) {
    defaults_.group(name);
  }
  Heading(const Heading&) = delete;
  Heading& operator=(const Heading&) = delete;
  ~Heading() { defaults_ = std::move(outer_); }

 private:
  CLI::OptionDefaults& defaults_;
  CLI::OptionDefaults outer_;
};

void add_network_flags(CLI::App& command, NetworkOptions& options);
/// For every command that computes. It includes those.
void add_runtime_flags(CLI::App& command, RuntimeOptions& options);
/// For every command that loads a model. It includes those.
void add_model_flags(CLI::App& command, Settings& settings);
void add_trace(CLI::App& command, Settings& settings);
void add_input_sizes(CLI::App& command, Sizes& sizes);
void add_serve_flags(CLI::App& command, ServeArguments& given);
void add_seconds(CLI::App& command, const char* flag, std::chrono::nanoseconds& time,
                 const char* description);
/// One that takes bytes, with a unit or without.
CLI::Option* add_size(CLI::App& command, const char* flag, std::size_t& bytes,
                      const char* description);
/// Accepts 1 to `most`, and adds nothing to the help.
CLI::Validator up_to(int most);

}  // namespace troupe::cli
