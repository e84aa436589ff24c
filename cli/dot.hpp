#pragma once

#include "troupe/model.hpp"

namespace troupe::cli {

/// Prints a model's actors in Graphviz's language, with each body as a box inside its node's.
void print_dot(const Model& model);

}  // namespace troupe::cli
