#pragma once

// ONNX's operators with bodies, in terms of the two in "graph/ir/control.hpp".

#include "graph/onnx/node_draft.hpp"

namespace troupe::onnx_import {

ir::Edges translate_if(NodeDraft& node);
ir::Edges translate_loop(NodeDraft& node);
ir::Edges translate_scan(NodeDraft& node);
ir::Edges translate_sequence_map(NodeDraft& node);

}  // namespace troupe::onnx_import
