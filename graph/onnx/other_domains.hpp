// Operators from outside ONNX's default domain, as formulas in its own.
#pragma once

#include "graph/onnx/node_draft.hpp"

namespace troupe::onnx_import {

/// Returns a term for each output. Those that Troupe cannot give are null, or left off.
using Formula = ir::Terms (*)(NodeDraft&);
/// By "domain.OpType".
using Formulas = std::map<std::string_view, Formula>;

void add_attention_formulas(Formulas& formulas);
void add_microsoft_formulas(Formulas& formulas);
void add_ml_formulas(Formulas& formulas);
void add_training_formulas(Formulas& formulas);

}  // namespace troupe::onnx_import
