#include "actors/cluster/transport/protocol.hpp"

namespace troupe::actors::protocol {

std::size_t bytes_in(const Value& value) {
  const auto of = [](const Tensor& tensor) { return byte_size(tensor.dtype(), tensor.size()); };
  if (value.is_tensor()) return of(value.tensor());
  std::size_t total = 0;
  if (value.kind() != Value::Kind::sequence) return total;
  for (const Tensor& tensor : value.sequence()) total += tensor ? of(tensor) : 0;
  return total;
}

std::size_t bytes_in(std::span<const Slot> slots) {
  std::size_t total = 0;
  for (const Slot& slot : slots) total += bytes_in(slot.value);
  return total;
}

std::vector<Slot> pick(std::span<const Value> values, const ir::Handovers& handovers) {
  std::vector<Slot> slots;
  slots.reserve(handovers.size());
  for (const auto [from, to] : handovers) {
    slots.push_back({to, values[wire::Reader::checked(from, values.size())]});
  }
  return slots;
}

void put_into(std::span<Value> values, std::vector<Slot>& slots) {
  for (Slot& slot : slots)
    values[wire::Reader::checked(slot.number, values.size())] = std::move(slot.value);
}

}  // namespace troupe::actors::protocol
