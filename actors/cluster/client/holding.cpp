#include "actors/cluster/client/holding.hpp"

#include "actors/cluster/client/cluster.hpp"
#include "messaging/tensor/resident.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

Tensor Resident::part_of(const Tensor& whole) const { return corner_of(whole, shape); }

void Holding::take_copy(std::size_t number, const Value& value) {
  Entry& entry = entries[number];
  check_answer(value, {entry.dtype, entry.shape});
  entry.copy = value.tensor();
  const auto is_safe = [](const Entry& each) {
    return each.dtype == DType::undefined || each.copy;
  };
  if (std::ranges::all_of(entries, is_safe)) recipe.reset();
}

Claim::~Claim() {
  warn_if_throws("releasing tensors on a worker", [&] { unclaimed_->add(holding); });
}

}  // namespace troupe::actors
