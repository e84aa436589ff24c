#pragma once

#include "actors/model/runtime_core.hpp"
#include "troupe/array.hpp"

namespace troupe::actors {

Array make_array(const std::shared_ptr<RuntimeCore>& runtime, const Tensor& value, Device device);

}  // namespace troupe::actors
