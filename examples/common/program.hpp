#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>

namespace examples {

/// Reads the command line and then calls `work`, which says whether all went well. Returns the exit
/// status: 2 for a wrong command line, and 1 if `work` fails or throws.
inline int run_program(CLI::App& app, int argc, char** argv, const std::function<bool()>& work) {
  try {
    app.parse(argc, argv);
    return work() ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
