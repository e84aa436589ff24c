#pragma once

// What is known of sizes that change from request to request, beyond a shape rule's `dynamic`.

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "graph/passes/passes.hpp"

namespace troupe::ir {

/// A number times some unknown ones, none of which is negative.
struct Size {
  bool is_constant() const { return symbols.empty(); }
  friend auto operator<=>(const Size&, const Size&) = default;

  std::int64_t factor = 1;
  /// In ascending order.
  std::vector<int> symbols{};
};

using SizeList = std::vector<Size>;

/// These give nothing on overflow, or if the divisor is not a part of the dividend.
std::optional<Size> times(const Size& a, const Size& b);
std::optional<Size> divided(const Size& a, const Size& b);

/// Follows sizes through one graph. Show it each node in order.
class Sizes {
 public:
  explicit Sizes(const Evaluator& evaluate) : evaluate_(evaluate) {}

  void note(const Node& node);

  /// Nothing if not even the rank is known.
  const std::optional<SizeList>& dims(const Edge* edge);
  /// The elements of a scalar or a short list of int64 or booleans, if all are known.
  std::optional<SizeList> elements(const Edge* edge) const;

 private:
  Size unknown() { return {1, {symbols_++}}; }
  /// The same unknown whenever it is asked for the same operation, whose order does not matter.
  Size outcome(char operation, const Size& a, const Size& b);

  std::optional<SizeList> dims_after(const Node& node);
  std::optional<SizeList> broadcast_dims(const SizeList& a, const SizeList& b);
  std::optional<SizeList> reshaped_dims(const Node& node, const SizeList& data);
  /// These two take the dimensions of the first input.
  std::optional<SizeList> rearranged_dims(const Node& node, SizeList list);
  std::optional<SizeList> joined_dims(const Node& node, SizeList list);
  std::optional<SizeList> elements_after(const Node& node);
  std::optional<SizeList> moved_elements(const Node& node) const;
  std::optional<Size> combined(const Op& op, const Size& a, const Size& b);

  const Evaluator& evaluate_;
  int symbols_ = 0;
  std::map<std::tuple<char, Size, Size>, Size> outcomes_;
  std::unordered_map<const Edge*, std::optional<SizeList>> dims_;
  std::unordered_map<const Edge*, SizeList> elements_;
};

}  // namespace troupe::ir
