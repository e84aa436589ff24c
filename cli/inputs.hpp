#pragma once

#include "cli/commands.hpp"

namespace troupe::cli {

/// Reads each NAME=FILE. A tensor of another numeric dtype is converted, with a note, if its values
/// fit.
Inputs read_inputs(const Model& model, const Assignments& files);

/// Adds a random tensor for each input that `inputs` lacks, sized by NAME=1x128 in `shapes`.
void add_random_inputs(const Model& model, const Assignments& shapes, Inputs& inputs);

}  // namespace troupe::cli
