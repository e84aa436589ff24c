#pragma once

// The whole public API.

#include "troupe/files.hpp"
#include "troupe/ops.hpp"
#include "troupe/runtime.hpp"
