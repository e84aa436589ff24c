#pragma once

#include "actors/pipeline/pipeline_core.hpp"

namespace troupe::actors {

/// See `Pipeline::swap_model`.
void swap_model(PipelineCore& pipeline, const std::string& name, const ModelSource& source,
                const std::vector<Item>& samples);

}  // namespace troupe::actors
