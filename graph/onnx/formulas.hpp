// Operators that a file may have and the builder lacks, as formulas in those that it has.
#pragma once

#include "graph/onnx/node_draft.hpp"
#include "troupe/ops.hpp"

namespace troupe::onnx_import {

using ir::emit;
using ir::Term;
using ir::Terms;

/// Returns a term for each output. Those that Troupe cannot give are null, or left off.
using Formula = Terms (*)(NodeDraft&);
/// By "domain.OpType", or by "OpType" in the default domain.
using Formulas = std::map<std::string_view, Formula>;

void add_attention_formulas(Formulas& formulas);
void add_block_formulas(Formulas& formulas);
void add_microsoft_formulas(Formulas& formulas);
void add_ml_formulas(Formulas& formulas);
void add_standard_formulas(Formulas& formulas);
void add_training_formulas(Formulas& formulas);

}  // namespace troupe::onnx_import
