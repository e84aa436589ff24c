#include "actors/cluster/transport/protocol.hpp"

namespace troupe::actors::protocol {

std::vector<Slot> pick(std::span<const Value> values, const ir::Handovers& handovers) {
  std::vector<Slot> slots;
  slots.reserve(handovers.size());
  for (const auto [from, to] : handovers) {
    slots.push_back({to, values[wire::Reader::checked(from, values.size())]});
  }
  return slots;
}

void put_into(std::span<Value> values, std::vector<Slot>& slots) {
  for (auto& [number, value] : slots) {
    values[wire::Reader::checked(number, values.size())] = std::move(value);
  }
}

}  // namespace troupe::actors::protocol
