#pragma once

// Shorthand for custom operators, and for what they and the runtime report.

#include <mutex>

#include "tests/support/support.hpp"

namespace troupe::test {

/// Lines of text, which any thread may add to. Copies share them.
class Journal {
 public:
  void add(std::string line) const;
  /// Returns the lines so far, and forgets them.
  Strings take() const;

 private:
  struct Lines {
    std::mutex mutex;
    Strings lines;
  };

  std::shared_ptr<Lines> shared_ = std::make_shared<Lines>();
};

/// Collects the process's warnings while it lasts.
struct Warnings : Journal {
  Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings();
};

/// Registers an operator under a name that no other has, and returns it.
ops::Custom custom(CustomProperties properties);

/// Each of the floats times `factor`.
Tensor times(const Tensor& values, float factor);

/// From the input "x", of any number of floats, to the output "y", by a node named "n".
Graph graph_of(std::any op, Engine engine = Engine::any);

/// The output "y" for the input "x".
Tensor y_for(const Model& model, const Tensor& x);

/// An operator that gives its argument, but only once `gate` has ended.
ops::Custom held_until(const Event& gate);

/// A shared library that was built beside the tests.
std::filesystem::path built_library(const std::string& name);

}  // namespace troupe::test
