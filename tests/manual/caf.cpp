// What the page on CAF takes for granted. It is compiled, and never run.

#include <caf/io/middleman.hpp>
#include <iostream>

#include "manual/caf-1.inc"

namespace manual {

using namespace std::chrono_literals;

void show(const troupe::Outputs& outputs);
void record_more();

void caf_2(caf::event_based_actor* self, const troupe::ModelActor& model,
           const troupe::Inputs& inputs) {
#include "manual/caf-2.inc"
}

#include "manual/caf-3.inc"

void caf_4(caf::actor_system& system, const troupe::ModelActor& model) {
#include "manual/caf-4.inc"
}

}  // namespace manual
