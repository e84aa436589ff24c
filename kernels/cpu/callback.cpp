#include "graph/ir/control.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/resident.hpp"
#include "support/fail.hpp"

namespace troupe::kernels::cpu {

void add_callback_kernel(KernelRegistry& registry) {
  registry.add<ops::Callback>([](Call& call) {
    std::vector<Value> inputs;
    for (std::size_t index = 0; index < call.input_count(); ++index) {
      inputs.push_back(for_application(call.context(), call.value(index)));
    }
    const auto& callback = call.op<ops::Callback>();
    const std::vector<Tensor> results = callback.function(inputs);
    if (results.size() != callback.results.size()) {
      fail(ErrorCode::custom_failed, "it returned {} tensors, but was declared with {}",
           results.size(), callback.results.size());
    }
    for (std::size_t index = 0; index < results.size(); ++index) {
      const Tensor result = fetched(results[index]);
      if (!result || !is_on_host(result) ||
          !ir::is_of_type(Type::of(result), callback.results[index])) {
        fail(ErrorCode::custom_failed, "its result {} is {}, but must be {} on the cpu", index,
             to_string(Type::of(result)), to_string(callback.results[index]));
      }
      call.set_output(index, for_application(call.context(), result));
    }
  });
}

}  // namespace troupe::kernels::cpu
