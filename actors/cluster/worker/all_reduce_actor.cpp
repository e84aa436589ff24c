#include "actors/cluster/worker/all_reduce_actor.hpp"

#include "actors/nodes/execution.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/map.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "messaging/tensor/value_access.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// The slice of a contiguous tensor's elements that a worker sums.
Tensor slice_of(const Tensor& whole, std::size_t rank, std::size_t size) {
  const auto start_of = [&](std::size_t of) {
    return whole.size() * static_cast<std::int64_t>(of) / static_cast<std::int64_t>(size);
  };
  return narrow(whole.reshape({whole.size()}), 0, start_of(rank),
                start_of(rank + 1) - start_of(rank));
}

void require_share(const Value& share, const Type& wanted) {
  if (Type::of(share) == wanted && wanted.kind != Value::Kind::csr) return;
  fail(ErrorCode::internal, "a worker sent {} in place of {}", Type::of(share), wanted);
}

Value sum_of_shares(const kernels::Context& context, std::vector<Value> shares) {
  Value sum = std::move(shares.front());
  for (Value& share : std::span(shares).subspan(1)) {
    require_share(share, Type::of(sum));
    sum = share.is_sparse() ? kernels::cpu::sum_of_rows(context, std::move(sum), std::move(share))
                            : kernels::cpu::Arithmetic(context)(kernels::cpu::Formula::add,
                                                                ValueAccess::take_tensor(sum),
                                                                ValueAccess::take_tensor(share));
  }
  return sum;
}

}  // namespace

void AllReduceActor::fire(ExecutionUnit& unit) noexcept {
  observe(unit);
  Payload ending;
  if (round_ == Round::none) {
    value_ = planned().intake.constants.front();
    ending = open_mail([&](std::size_t /*input*/, Value&& value) { value_ = std::move(value); });
    ending.skipped |= frame().is_stopped();
  }
  try {
    if (ending.has_value() && advance()) return;
  } catch (...) {
    ending = frame().is_stopped() ? Payload{.skipped = true} : frame().failure_of(planned());
  }
  round_ = Round::none;
  if (!ending.has_value()) value_ = {};
  if (const auto& result = planned().result) frame().destination(*result) = {};
  Value output = std::exchange(value_, {});
  send({&output, 1}, ending, unit);
}

bool AllReduceActor::advance() {
  constexpr std::int64_t least_worth_slicing = 16384;
  Collective* const team = frame().execution().collective();
  if (team == nullptr || team->size == 1) return false;
  const kernels::Context& context = frame().plan().context;

  if (round_ == Round::none) {
    value_ = kernels::for_application(context, value_);
    const bool slices =
        team->size > 2 && value_.is_tensor() && value_.tensor().size() >= least_worth_slicing;
    std::vector shares(team->size, value_);
    for (std::size_t rank = 0; rank < team->size && slices; ++rank) {
      shares[rank] = slice_of(value_.tensor(), rank, team->size);
    }
    if (start(*team, slices ? Round::slices : Round::whole, std::move(shares))) return true;
  }
  if (round_ != Round::sums) {
    Value sum = sum_of_shares(context, team->take(exchange_number()));
    if (round_ == Round::whole) return value_ = std::move(sum), false;
    if (start(*team, Round::sums, std::vector(team->size, sum))) return true;
  }
  const Tensor whole = context.allocate(value_.tensor().dtype(), value_.tensor().shape());
  for (std::size_t rank = 0; const Value& sum : team->take(exchange_number())) {
    const Tensor place = slice_of(whole, rank++, team->size);
    require_share(sum, Type::of(place));
    kernels::copy(context, sum.tensor(), place);
  }
  value_ = whole;
  return false;
}

bool AllReduceActor::start(Collective& team, Round round, std::vector<Value> values) {
  round_ = round;
  return team.exchange(exchange_number(), std::move(values), *this);
}

std::int64_t AllReduceActor::exchange_number() const {
  const std::int64_t tag = planned().op.as<ops::AllReduce>().tag;
  return round_ == Round::sums ? ~tag : tag;
}

}  // namespace troupe::actors
