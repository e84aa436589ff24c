#pragma once

#include "serving/protocols/call.hpp"

namespace troupe::serving {

/// Serves OpenAI's API. `path` is what follows "/v1", with its escapes undone.
void serve_openai_api(const std::shared_ptr<Call>& call, std::string_view path);

}  // namespace troupe::serving
