#pragma once

#include <nlohmann/json_fwd.hpp>

#include "troupe/tools.hpp"

namespace troupe::cli {

// Both give the figures of an average request.
void print_table(const Profile& profile);
nlohmann::ordered_json to_json(const Profile& profile);

}  // namespace troupe::cli
