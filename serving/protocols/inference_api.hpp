#pragma once

#include "serving/protocols/call.hpp"

namespace troupe::serving {

/// Serves the Open Inference Protocol. `path` is what follows "/v2", with its escapes undone.
void serve_inference_api(const std::shared_ptr<Call>& call, std::string_view path);

}  // namespace troupe::serving
