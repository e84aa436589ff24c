#include "kernels/kernel.hpp"

#include "messaging/fail.hpp"

namespace troupe::kernels {

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Step step) {
  return insert(op, Kernel([step = std::move(step)](Call& /*call*/) { return step; }));
}

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Kernel kernel) {
  return insert(op,
                Builder([kernel = std::move(kernel)](Blueprint& /*blueprint*/) { return kernel; }));
}

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Builder builder) {
  return entries_.insert_or_assign(op, Entry(std::move(builder))).first->second;
}

bool KernelRegistry::supports(const ir::Node& node) const {
  const auto found = entries_.find(node.op.def().defaults.type());
  return found != entries_.end() && (!found->second.supports_ || found->second.supports_(node));
}

ir::Halves KernelRegistry::halves(const ir::OpDef& def) const {
  return entries_.at(def.defaults.type()).halves_;
}

Kernel KernelRegistry::build(const ir::OpDef& def, Blueprint& blueprint) const {
  if (!has(def)) fail(ErrorCode::unsupported, "it has no kernel");
  return entries_.at(def.defaults.type()).builder_(blueprint);
}

}  // namespace troupe::kernels
