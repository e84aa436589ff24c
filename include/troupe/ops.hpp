#pragma once

// The operators, for `Graph::add`. They have ONNX's names, attributes and newest semantics, and
// `troupe::ops::Name{}` has ONNX's defaults. Set attributes by name: `ops::Gather{.axis = 1}`.

#include "troupe/ops/elementwise.hpp"
#include "troupe/ops/indexing.hpp"
#include "troupe/ops/layers.hpp"
#include "troupe/ops/quantization.hpp"
#include "troupe/ops/random.hpp"
#include "troupe/ops/recurrent.hpp"
#include "troupe/ops/reduction.hpp"
#include "troupe/ops/sampling.hpp"
#include "troupe/ops/sequence.hpp"
#include "troupe/ops/shaping.hpp"
#include "troupe/ops/signal.hpp"
#include "troupe/ops/sparse.hpp"
#include "troupe/ops/text.hpp"
#include "troupe/ops/training.hpp"
#include "troupe/ops/vision.hpp"
