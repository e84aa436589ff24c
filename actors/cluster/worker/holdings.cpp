#include "actors/cluster/worker/holdings.hpp"

#include "messaging/tensor/resident.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

void Holdings::add(HoldingId id, std::vector<Held> tensors) {
  // Empty tensors count towards no limit on memory.
  constexpr std::size_t most = 1 << 20;
  if (holdings_.size() >= most || tensor_count_ + tensors.size() > most)
    fail(ErrorCode::out_of_memory, "it may keep at most {} tensors for one model", most);
  std::vector<Held>& all = holdings_[id].tensors;
  for (Held& held : tensors) {
    all.push_back(std::move(held));
    ++tensor_count_;
    bytes_ += protocol::bytes_in(all.back().tensor);
  }
  std::ranges::sort(all, {}, &Held::number);
}

void Holdings::add(HoldingId id, std::span<protocol::Slot> values,
                   const std::optional<Error>& shortage) {
  std::vector<Held> tensors;
  for (const protocol::Slot& slot : shortage ? values.first(0) : values)
    tensors.push_back({slot.number, slot.value.tensor(), slot.value.tensor().dtype()});
  add(id, std::move(tensors));
  if (shortage) holdings_[id].shortage = shortage;
}

void Holdings::release(std::span<const HoldingId> ids) {
  for (const HoldingId id : ids) {
    const auto holding = holdings_.extract(id);
    if (!holding) continue;
    tensor_count_ -= holding.mapped().tensors.size();
    for (const Held& held : holding.mapped().tensors) bytes_ -= protocol::bytes_in(held.tensor);
  }
}

const Held& Holdings::find(HoldingId id, std::uint32_t number) const {
  if (const auto found = holdings_.find(id); found != holdings_.end()) {
    const auto& [tensors, shortage] = found->second;
    if (shortage) throw Error(*shortage);
    const auto held = std::ranges::lower_bound(tensors, number, {}, &Held::number);
    if (held != tensors.end() && held->number == number) return *held;
  }
  fail(ErrorCode::state_lost, "it does not hold the tensor that it was asked for");
}

Tensor Holdings::recall(const protocol::Recall& recall) const {
  return corner_of(find(recall.holding, recall.number).tensor, recall.shape);
}

}  // namespace troupe::actors
