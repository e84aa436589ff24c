#include "kernels/cpu/attention/attend.hpp"

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "kernels/copy.hpp"
#include "kernels/cpu/attention/query_block.hpp"

namespace troupe::kernels::cpu {
namespace {

using Weighings = std::array<simd::Weighing, QueryBlock::most_rows>;

/// Cuts each head's rows into blocks, and has threads take those one by one.
class Blocks {
 public:
  Blocks(const Context& context, const Heads& heads)
      : context_(context),
        heads_(heads),
        rows_{0, heads.query_count * heads.operands.group},
        per_head_((rows_.size() + QueryBlock::most_rows - 1) / QueryBlock::most_rows),
        count_(heads.key_shape.element_count() * per_head_),
        tallest_((rows_.size() + per_head_ - 1) / per_head_),
        threads_(threads_worth_waking()),
        pairs_(wants_pairs(context) && rows_.size() >= fewest_paired_rows &&
               PackedHead::suits(heads)) {}

  void attend() const {
    const bool are_few = threads_ > 1 && count_ < 4 * threads_;
    if (are_few && heads_.key_count > key_segment && !pairs_) return by_segment();
    by_block();
  }

 private:
  /// With fewer, rounding the keys and values takes longer than it saves.
  static constexpr std::int64_t fewest_paired_rows = 16;

  std::int64_t threads_worth_waking() const {
    // Multiply-adds. They take a few microseconds, which is what it costs to involve another core.
    constexpr double least_work = 128 << 10;
    // Reading a key costs as much as so many more rows.
    constexpr std::int64_t reading = 12;
    const double work = static_cast<double>(count_ * (tallest_ + reading)) *
                        static_cast<double>(heads_.key_count * (heads_.depth + heads_.width));
    return static_cast<std::int64_t>(
        std::clamp<double>(work / least_work, 1, context_.threads.count()));
  }

  /// Within a head, the later positions come first, since they take longest.
  QueryBlock block(std::int64_t number) const {
    return {heads_, number / per_head_, rows_.part(per_head_ - 1 - number % per_head_, per_head_)};
  }

  template <class Task>
  void share(std::int64_t tasks, bool keeps_heads, const Task& task) const {
    std::atomic<std::int64_t> next = 0;
    context_.threads.parallel_for(static_cast<int>(std::min(threads_, tasks)), [&](int /*thread*/) {
      if (next.load(std::memory_order_relaxed) >= tasks) return;
      AttentionRoom room(context_, heads_, tallest_);
      std::optional<PackedHead> head;
      if (keeps_heads) room.head = &head.emplace(context_, heads_, tallest_, pairs_);
      for (std::int64_t own = next++; own < tasks; own = next++) task(own, room);
    });
  }

  void by_block() const {
    const bool keeps_heads = pairs_ || (per_head_ > threads_ && PackedHead::suits(heads_));
    share(count_, keeps_heads, [&](std::int64_t number, const AttentionRoom& room) {
      const QueryBlock rows = block(number);
      const Interval segments = rows.segments();
      Weighings totals;
      Weighings later;
      rows.weigh(segments.first, room, nullptr, totals.data());
      for (std::int64_t segment = segments.first + 1; segment < segments.last; ++segment) {
        rows.weigh(segment, room, room.sums, later.data());
        rows.merge(room.sums, later.data(), totals.data());
      }
      rows.finish(totals.data());
    });
  }

  /// For a few queries over many keys, as in decoding.
  void by_segment() const {
    std::vector<QueryBlock> blocks;
    blocks.reserve(count_);
    // The number of each block's first task.
    std::vector<std::int64_t> firsts{0};
    for (std::int64_t number = 0; number < count_; ++number)
      firsts.push_back(firsts.back() + blocks.emplace_back(block(number)).segments().size());
    const Tensor sums = context_.allocate(DType::float32, {firsts.back(), tallest_, heads_.width});
    std::vector<simd::Weighing> weighings(firsts.back() * tallest_);
    const auto sums_of = [&](std::int64_t task) {
      return data_of<float>(sums) + task * tallest_ * heads_.width;
    };

    share(firsts.back(), false, [&](std::int64_t task, const AttentionRoom& room) {
      const auto number = std::ranges::upper_bound(firsts, task) - firsts.begin() - 1;
      const std::int64_t later = task - firsts[number];
      blocks[number].weigh(blocks[number].segments().first + later, room,
                           later > 0 ? sums_of(task) : nullptr, &weighings[task * tallest_]);
    });
    for (std::int64_t number = 0; number < count_; ++number) {
      simd::Weighing* const totals = &weighings[firsts[number] * tallest_];
      for (std::int64_t task = firsts[number] + 1; task < firsts[number + 1]; ++task)
        blocks[number].merge(sums_of(task), &weighings[task * tallest_], totals);
      blocks[number].finish(totals);
    }
  }

  const Context& context_;
  const Heads& heads_;
  Interval rows_;
  std::int64_t per_head_;
  std::int64_t count_;
  std::int64_t tallest_;
  std::int64_t threads_;
  bool pairs_;
};

}  // namespace

void attend(const Context& context, const ops::Attention& op, const AttentionOperands& operands) {
  if (operands.result.size() == 0) return;
  if (operands.value.size() == 0) return clear(context, operands.result);
  Blocks(context, Heads(context, op, operands)).attend();
}

}  // namespace troupe::kernels::cpu
