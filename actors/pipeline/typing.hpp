#pragma once

#include "actors/pipeline/pipeline_core.hpp"

namespace troupe::actors {

/// For each stage, its model or null.
using Bindings = std::vector<std::shared_ptr<const ModelBinding>>;

/// Throws unless, with these models, each stage gets the fields that it takes, as far as is known.
void check_types(const PipelineCore& pipeline, const Bindings& bindings);

}  // namespace troupe::actors
