#include "kernels/kernel.hpp"

#include "support/fail.hpp"

namespace troupe::kernels {

const Shape* Blueprint::packable_shape(std::size_t index) const {
  const ir::Edge* const edge = input(index);
  if (edge == nullptr || !edge->constant || edge->type.dtype != DType::float32) return nullptr;
  return edge->constant->shape().element_count() > 0 ? &edge->constant->shape() : nullptr;
}

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Step step, Engine engine) {
  return insert(op, Kernel([step = std::move(step)](Call& /*call*/) { return step; }), engine);
}

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Kernel kernel, Engine engine) {
  return insert(op,
                Builder([kernel = std::move(kernel)](Blueprint& /*blueprint*/) { return kernel; }),
                engine);
}

KernelRegistry::Entry& KernelRegistry::insert(std::type_index op, Builder builder, Engine engine) {
  return entries_[op]
      .insert_or_assign(engine == Engine::any ? own_ : engine, Entry(std::move(builder)))
      .first->second;
}

std::vector<Engine> KernelRegistry::engines(const ir::OpDef& def) const {
  std::vector<Engine> all;
  if (!has(def)) return all;
  for (const auto& [engine, entry] : entries_.at(def.defaults.type())) all.push_back(engine);
  return all;
}

const KernelRegistry::Entry* KernelRegistry::choose(const ir::Node& node, Engine engine) const {
  const auto found = entries_.find(node.op.def().defaults.type());
  if (found == entries_.end()) return nullptr;
  for (const auto& [owner, entry] : found->second) {
    const bool is_wanted = engine == Engine::any || engine == owner;
    if (is_wanted && (!entry.supports_ || entry.supports_(node))) return &entry;
  }
  return nullptr;
}

ir::Halves KernelRegistry::halves(const ir::OpDef& def) const {
  return entries_.at(def.defaults.type()).at(own_).halves_;
}

Kernel KernelRegistry::build(Blueprint& blueprint, Engine engine) const {
  const ir::Node& node = blueprint.node();
  if (const Entry* const entry = choose(node, engine)) return entry->builder_(blueprint);
  std::vector<Engine> usable = engines(node.op.def());
  std::erase_if(usable, [&](Engine each) { return choose(node, each) == nullptr; });
  if (usable.empty()) fail(ErrorCode::unsupported, "it has no kernel");
  refuse_engine(engine, usable);
}

void refuse_engine(Engine asked, std::span<const Engine> usable) {
  fail(ErrorCode::unsupported,
       "it asks for the engine {}, but on this device and for these inputs it has only {}",
       to_string(asked), comma_separated(usable, [](Engine each) { return to_string(each); }));
}

}  // namespace troupe::kernels
