// What docs/internals/adding-an-operator.md takes for granted. It is compiled, and never run.

#include "graph/ops/family.hpp"
#include "kernels/kernel.hpp"
#include "troupe/ops/indexing.hpp"

namespace troupe::manual {
#include "manual/adding-an-operator-1.inc"
}

namespace troupe::ir::manual {

Terms gather_gradient(Backward& node);
#include "manual/adding-an-operator-3.inc"

void define(OpRegistry& registry) {
#include "manual/adding-an-operator-2.inc"
}

}  // namespace troupe::ir::manual

namespace troupe::kernels::manual {

void gather(Call& call);

void add(KernelRegistry& registry) {
#include "manual/adding-an-operator-4.inc"
}

}  // namespace troupe::kernels::manual
