#pragma once

// An operator that can be computed in several ways lists them in a table, best first. The table is
// read when the kernel is built, and what is left of it again whenever the shapes change.

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/kernel.hpp"
#include "messaging/tensor/dtypes.hpp"

namespace troupe::kernels {

/// The types of a node's inputs and outputs. Their ranks are known, but dimensions may be open.
struct OperandTypes {
  static OperandTypes of(const Call& call) {
    return {call.context(), call.inference().inputs(), call.inference().outputs()};
  }

  bool has(std::size_t input) const {
    return input < inputs.size() && inputs[input].type.kind == Value::Kind::tensor;
  }
  const Shape& shape(std::size_t input) const;
  const Shape& output_shape() const;
  /// Whether no dimension is open.
  bool are_static() const;
  /// Whether a CPU kernel would get the first input as float32.
  bool are_float32() const { return accumulator_of(inputs[0].type.dtype) == DType::float32; }

  const Context& context;
  std::span<const ir::Fact> inputs;
  std::span<const Type> outputs;
};

/// Empty if the answer depends on a dimension that is open.
using Verdict = std::optional<bool>;

/// One row of a table. `Problem` is the node in the terms that all the rows share.
template <class Problem>
struct Algorithm {
  /// What `troupe inspect` and observers call it.
  std::string_view name;
  /// Whether it applies to the node, going by its attributes, engine and constants. Null for all.
  bool (*suits)(const Problem&, const Blueprint&) = nullptr;
  /// Whether it applies to these shapes. Null for all, and then no later row is built.
  Verdict (*fits)(const Problem&, const OperandTypes&) = nullptr;
  /// It may give null if it cannot pack the weights, which leaves the node to the later rows.
  Kernel (*build)(const Problem&, Blueprint&) = nullptr;
  /// Says what it leaves to another algorithm, if that depends on the data.
  std::string_view caveat{};
};

/// The `build` of an algorithm that has nothing to do until it knows the shapes.
template <auto prepare, class Problem>
Kernel only_prepared(const Problem& problem, Blueprint& /*blueprint*/) {
  return [problem](Call& call) -> Step { return prepare(problem, call); };
}

/// An algorithm that has been built for a node.
struct Candidate {
  std::string_view name;
  std::string_view caveat;
  Kernel kernel;
  std::function<Verdict(const OperandTypes&)> fits{};
};

/// A kernel that prepares the first candidate that fits a call. The last one must fit all.
Kernel first_that_fits(std::vector<Candidate> candidates, Blueprint& blueprint);

/// The kernel that a table gives for a node. Its last row must apply to all.
template <class Problem, std::size_t rows>
Kernel build_from(const std::array<Algorithm<Problem>, rows>& table, const Problem& problem,
                  Blueprint& blueprint) {
  std::vector<Candidate> candidates;
  for (const Algorithm<Problem>& row : table) {
    if (row.suits != nullptr && !row.suits(problem, blueprint)) continue;
    Kernel kernel = row.build(problem, blueprint);
    if (!kernel) continue;
    candidates.push_back({row.name, row.caveat, std::move(kernel)});
    if (row.fits == nullptr) break;
    candidates.back().fits = std::bind_front(row.fits, problem);
  }
  return first_that_fits(std::move(candidates), blueprint);
}

}  // namespace troupe::kernels
