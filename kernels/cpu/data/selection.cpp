#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ir/dims.hpp"
#include "kernels/copy.hpp"
#include "kernels/cpu/registry.hpp"
#include "kernels/cpu/sparse/sparse_rows.hpp"
#include "messaging/tensor/sparse.hpp"
#include "troupe/ops.hpp"

namespace troupe::kernels::cpu {
namespace {

using Places = std::vector<std::int64_t>;

void find_nonzeros(Call& call) {
  const Tensor& x = call.input(0);
  const bool is_text = x.dtype() == DType::string;
  const Tensor truths = is_text ? x : converted(call.context(), x, DType::boolean);
  Places found;
  for (std::int64_t at = 0; at < x.size(); ++at) {
    if (is_text ? !data_of<std::string>(x)[at].empty() : data_of<bool>(truths)[at])
      found.push_back(at);
  }
  const Tensor y =
      call.context().allocate(DType::int64, {call.output_shape()[0], std::ssize(found)});
  for (std::size_t axis = x.rank(); axis-- > 0;) {
    for (auto* coordinate = data_of<std::int64_t>(y) + axis * found.size();
         std::int64_t& rest : found) {
      *coordinate++ = rest % x.shape()[axis];
      rest /= x.shape()[axis];
    }
  }
  call.set_output(0, y);
}

/// Orders the rows of a contiguous tensor, with NaN above all else.
std::function<bool(std::int64_t, std::int64_t)> row_order(const Context& context,
                                                          const Tensor& given) {
  const DType dtype = given.dtype();
  const bool is_kept = dtype == DType::string || dtype == DType::uint64;
  const Tensor rows = converted(context, given,
                                is_kept              ? dtype
                                : is_floating(dtype) ? DType::float64
                                                     : DType::int64);
  return dispatch(
      TypeList<double, std::int64_t, std::uint64_t, std::string>{}, rows.dtype(), [&]<class T>() {
        return std::function([rows, length = row_length(rows.shape())](std::int64_t a,
                                                                       std::int64_t b) {
          const auto row = [&](std::int64_t number) {
            return std::span(data_of<T>(rows) + number * length, length);
          };
          return std::ranges::lexicographical_compare(row(a), row(b), [](const T& x, const T& y) {
            if constexpr (std::is_floating_point_v<T>)
              return !std::isnan(x) && (x < y || std::isnan(y));
            return x < y;
          });
        });
      });
}

void find_unique(Call& call) {
  const Context& context = call.context();
  const auto& op = call.op<ops::Unique>();
  const Tensor x = op.axis ? call.input(0) : call.input(0).reshape({call.input(0).size()});
  const std::size_t axis = ir::checked_axis(op.axis.value_or(0), x.rank());
  Shape axes{static_cast<std::int64_t>(axis)};
  for (std::size_t other = 0; other < x.rank(); ++other) {
    if (other != axis) axes.push_back(static_cast<std::int64_t>(other));
  }
  const auto is_before = row_order(context, contiguous(context, transposed(x, axes)));
  Places order(x.shape()[axis]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, is_before);
  std::vector<std::span<const std::int64_t>> groups;
  for (auto first = order.begin(); first != order.end();) {
    const auto last = std::find_if(first + 1, order.end(),
                                   [&](std::int64_t row) { return is_before(*first, row); });
    groups.emplace_back(std::exchange(first, last), last);
  }
  if (!op.sorted) std::ranges::sort(groups, {}, [](const auto& group) { return group.front(); });

  Places firsts;
  Places inverse(order.size());
  Places counts;
  for (const auto& group : groups) {
    for (const std::int64_t row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  const Tensor picks = list_of(context, firsts);
  call.set_output(0, evaluate(context, ir::Op(ops::Gather{axes[0]}), {x, picks}, 1).front());
  call.set_output(1, picks);
  call.set_output(2, list_of(context, inverse));
  call.set_output(3, list_of(context, counts));
}

void reinterpret_bits(Call& call) {
  const Tensor& x = call.input(0);
  const bool to_truths = call.output_dtype() == DType::boolean;
  call.set_output(0, TensorAccess::make(to_truths ? DType::uint8 : call.output_dtype(), x.shape(),
                                        x.strides(), buffer_of(x), data_of(x)));
}

}  // namespace

void add_selection_kernels(KernelRegistry& registry) {
  registry.add<ops::BitCast>(reinterpret_bits);
  registry.add<ops::NonZero>(find_nonzeros);
  registry.add<ops::Unique>(find_unique);
}

}  // namespace troupe::kernels::cpu
