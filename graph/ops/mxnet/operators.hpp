// MXNet's operators. Each is a definition in Troupe's own.
#pragma once

#include "graph/ir/dims.hpp"
#include "graph/ir/expansion.hpp"
#include "graph/ops/mxnet/attributes.hpp"
#include "support/fail.hpp"
#include "troupe/ops.hpp"

namespace troupe::mxnet {

using ir::emit;
using ir::Integers;
using ir::Term;
using ir::Terms;

/// What a translation sees.
struct Node : Attributes {
  Term operator[](std::size_t input) const { return expansion.input(input); }
  const Terms& inputs() const { return expansion.inputs; }
  Term constant(const Tensor& value) const { return expansion.pen.constant(value); }

  const ir::Expansion& expansion;
};

struct Translation {
  /// How the rank of its first input can be told, for a file that gives no shapes.
  enum class Rank : std::uint8_t {
    unknown,
    as_output,
    by_kernel,
    of_images,
    of_sequences,
    below_output
  };
  using Count = std::size_t (*)(const Attributes&);

  /// These three are lists of words. The first name is the usual one. An input that ends in "..."
  /// stands for several, and one that ends in "?" is a label, which is never read.
  std::string_view names;
  std::string_view inputs;
  std::string_view attributes;
  std::function<Terms(const Node&)> define;
  Rank rank = Rank::unknown;
  /// How many of the inputs it takes, if not all.
  Count input_count = nullptr;
  /// The same for its outputs, if there is not just one.
  Count output_count = nullptr;
};
using Translations = std::vector<Translation>;

/// Null if there is none. `name` may start with "mxnet.".
const Translation* find_translation(std::string_view name);
/// Reads one word of a translation's `inputs`.
ir::Operand operand_named(std::string_view name);
/// The usual names, each with that start.
std::vector<std::string> operator_names();

ir::Op make_op(const Translation& translation, Parameters parameters);

// For the translations.

/// MXNet has no scalars, and gives a vector of one instead.
Term at_least_a_vector(Term x);
Term with_axes_swapped(Term x, std::int64_t first, std::int64_t second);
/// Indices of any dtype along an axis of this length. `mode` is clip, wrap or raise.
Term as_positions(Term indices, Term length, std::string_view mode);

Translations detection_operators();
Translations elementwise_operators();
Translations image_operators();
Translations indexing_operators();
Translations layer_operators();
Translations recurrent_operators();
Translations reduction_operators();
Translations shaping_operators();

}  // namespace troupe::mxnet
