#include "graph/ir/control.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"

namespace troupe::kernels::cpu {

void add_callback_kernel(KernelRegistry& registry) {
  registry.add<ops::Callback>([](Call& call) {
    std::vector<Value> inputs;
    for (std::size_t index = 0; index < call.input_count(); ++index) {
      inputs.push_back(for_application(call.context(), call.value(index)));
    }
    call.op<ops::Callback>().function(inputs);
  });
}

}  // namespace troupe::kernels::cpu
