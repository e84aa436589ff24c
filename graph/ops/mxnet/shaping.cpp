#include <algorithm>

#include "graph/ops/mxnet/operators.hpp"

namespace troupe::mxnet {
namespace {

using ir::Quantity;

Term remaining_dims(Term x, std::int64_t used, bool from_the_right) {
  return from_the_right && used > 0 ? x.shape(0, -used) : x.shape(used);
}

/// Reads Reshape's codes with a cursor on the input's axes, from the left or from the right.
std::vector<Quantity> decoded_shape(Term x, Integers codes, bool reverses) {
  if (reverses) std::ranges::reverse(codes);
  std::vector<Quantity> dims;
  std::int64_t cursor = 0;
  const auto next = [&] { return reverses ? x.length(-++cursor) : x.length(cursor++); };
  for (auto code = codes.begin(); code != codes.end(); ++code) {
    if (*code == 0) {
      dims.emplace_back(next());
    } else if (*code == -2) {
      dims.emplace_back(remaining_dims(x, cursor, reverses));
    } else if (*code == -3) {
      const Term first = next();
      dims.emplace_back(first * next());
    } else if (*code == -4) {
      require(codes.end() - code > 2 && code[1] * code[2] != 0 && std::max(code[1], code[2]) > 0,
              "a -4 in shape needs two sizes after it");
      const Term whole = next();
      for (const int part : {1, 2})
        dims.push_back(code[part] == -1 ? Quantity(whole / code[3 - part]) : code[part]);
      code += 2;
    } else {
      require(*code >= -1, "shape cannot hold {}", *code);
      dims.emplace_back(*code);
      ++cursor;
    }
  }
  if (reverses) std::ranges::reverse(dims);
  return dims;
}

Terms reshape(const Node& node) {
  Integers codes = node.integers("shape");
  if (codes.empty()) {
    codes = node.integers("target_shape");
    require(!codes.empty(), "it needs a shape");
    std::ranges::replace(codes, 0, -1);
    if (node.flag("keep_highest")) codes.front() = 0;
  } else if (node.flag("reverse") || std::ranges::min(codes) < -1) {
    return {node[0].shaped(decoded_shape(node[0], codes, node.flag("reverse")))};
  }
  return {node[0].reshaped(codes)};
}

Terms split(const Node& node) {
  const std::int64_t axis = node.integer("axis");
  const std::size_t count = node.count("num_outputs");
  if (node[0].type().shape) {
    ir::divide_dim(node[0].dims()[ir::checked_axis(axis, node[0].rank())],
                   static_cast<std::int64_t>(count), "the axis");
  }
  // With the sizes spelt out, an axis that they do not divide is refused.
  const Term sizes = node[0].list(std::vector<Quantity>(count, node[0].length(axis) / count));
  Terms parts = emit(ops::Split{axis}, {node[0], sizes}, count);
  for (Term& part : parts) {
    if (node.flag("squeeze_axis")) part = at_least_a_vector(part.squeezed({axis}));
  }
  return parts;
}

Terms stack(const Node& node) {
  Terms parts;
  for (const Term input : node.inputs()) parts.push_back(input.unsqueezed({node.integer("axis")}));
  return {concat(node.integer("axis"), parts)};
}

Terms slice(const Node& node) {
  const auto starts = node.optionals("begin");
  const auto ends = node.optionals("end");
  auto steps = node.optionals("step");
  require(ends.size() == starts.size() && steps.size() <= starts.size(),
          "begin, end and step must be equally long");
  steps.resize(starts.size());
  std::array<Integers, 4> lists;
  for (std::size_t axis = 0; axis < starts.size(); ++axis) {
    const std::int64_t step = steps[axis].value_or(1);
    const auto far = static_cast<std::int64_t>(step > 0 ? ir::to_the_end : -ir::to_the_end);
    lists[0].push_back(starts[axis].value_or(step > 0 ? 0 : -1));
    lists[1].push_back(ends[axis].value_or(far));
    lists[2].push_back(static_cast<std::int64_t>(axis));
    lists[3].push_back(step);
  }
  Terms inputs{node[0]};
  for (const Integers& list : lists) inputs.push_back(node[0].integers(list));
  return {emit(ops::Slice{}, inputs)};
}

Terms slice_axis(const Node& node) {
  return {node[0].sliced(node.integer("axis"), node.integer("begin"),
                         node.has("end") ? node.real("end") : ir::to_the_end)};
}

Terms slice_like(const Node& node) {
  const Integers axes = node.integers("axes");
  const Term listed = axes.empty() ? Term() : node[0].integers(axes);
  const Term ends = listed ? node[1].shape().picked(0, listed) : node[1].shape();
  return {emit(ops::Slice{}, {node[0], ends * 0, ends, listed})};
}

Terms pad(const Node& node) {
  using Mode = ops::Pad::Mode;
  const Integers pairs = node.integers("pad_width");
  require(pairs.size() % 2 == 0, "pad_width needs two entries for each axis");
  Integers pads(pairs.size());
  for (std::size_t index = 0; index < pairs.size(); ++index)
    pads[index % 2 * pairs.size() / 2 + index / 2] = pairs[index];
  const Mode mode = std::array{Mode::constant, Mode::edge, Mode::reflect}.at(
      node.choice("mode", {"constant", "edge", "reflect"}));
  return {emit(ops::Pad{mode},
               {node[0], node[0].integers(pads), node[0].number(node.real("constant_value"))})};
}

Terms tile(const Node& node) {
  const Integers counts = node.integers("reps");
  const Term x = node[0].expanded(node[0].integers(Integers(counts.size(), 1)));
  return {emit(ops::Tile{},
               {x, x.list({x.shape(0, -std::ssize(counts)) * 0 + 1, x.integers(counts)})})};
}

Terms repeat(const Node& node) {
  const Term x = node.has("axis") ? node[0] : node[0].reshaped({-1});
  const std::int64_t axis = node.has("axis") ? node.integer("axis") : 0;
  return {
      x.picked(axis, (x.length(axis) * node.count("repeats")).counted() / node.count("repeats"))};
}

Terms reverse(const Node& node) {
  Term x = node[0];
  for (const std::int64_t axis : node.integers("axis")) x = x.sliced(axis, -1, -ir::to_the_end, -1);
  return {x};
}

/// `x` with these lengths along these axes.
Term stretched(Term x, Term axes, Term lengths) {
  return x.expanded(emit(ops::ScatterElements{}, {x.shape(), axes, lengths}));
}

Terms broadcast_like(const Node& node) {
  if (!node.has("lhs_axes")) return {node[0].expanded(node[1].shape())};
  const Term theirs = node[1].shape().picked(0, node[0].integers(node.integers("rhs_axes")));
  return {stretched(node[0], node[0].integers(node.integers("lhs_axes")), theirs)};
}

/// A 0 stands for a size that follows from elsewhere, and a 1 broadcasts to that.
Integers known_sizes(const Node& node) {
  Integers dims = node.integers("shape");
  for (std::int64_t& dim : dims) dim = std::max<std::int64_t>(dim, 1);
  return dims;
}

Terms filled(const Node& node, double value) {
  const Term scalar = node.constant(Tensor::scalar(value).cast(node.dtype("dtype")));
  return {scalar.expanded(scalar.integers(known_sizes(node)))};
}

Terms count_up(const Node& node) {
  if (node.flag("infer_range")) fail(ErrorCode::unsupported, "infer_range is not supported");
  const auto number = [&](double value) { return node.constant(Tensor::scalar(value)); };
  const bool has_stop = node.has("stop");
  const Term all = emit(
      ops::Range{}, {number(has_stop ? node.real("start") : 0),
                     number(node.real(has_stop ? "stop" : "start")), number(node.real("step"))});
  return {all.unsqueezed({1})
              .expanded(all.integers({1, node.integer("repeat")}))
              .reshaped({-1})
              .as(node.dtype("dtype"))};
}

}  // namespace

Translations shaping_operators() {
  using enum Translation::Rank;
  return {
      {"Reshape reshape", "data", "shape=() reverse=False target_shape=() keep_highest=False",
       reshape},
      {"reshape_like", "lhs rhs", "",
       [](const Node& node) { return Terms{node[0].reshaped_like(node[1])}; }},
      {"Flatten flatten _npx_batch_flatten", "data", "",
       [](const Node& node) { return Terms{emit(ops::Flatten{}, {node[0]})}; }},
      {"expand_dims _npi_expand_dims", "data", "axis",
       [](const Node& node) { return Terms{node[0].unsqueezed({node.integer("axis")})}; }},
      {"squeeze", "data", "axis=None",
       [](const Node& node) {
         return Terms{at_least_a_vector(node.has("axis") ? node[0].squeezed(node.integers("axis"))
                                                         : emit(ops::Squeeze{}, {node[0]}))};
       }},
      {"transpose _np_transpose _npi_transpose", "data", "axes=()",
       [](const Node& node) { return Terms{node[0].transposed(node.integers("axes"))}; },
       as_output},
      {"SwapAxis swapaxes _npi_swapaxes", "data", "dim1=0 dim2=0",
       [](const Node& node) {
         return Terms{with_axes_swapped(node[0], node.integer("dim1"), node.integer("dim2"))};
       },
       as_output},
      {"Concat concat _rnn_param_concat", "data...", "num_args=None dim=1",
       [](const Node& node) { return Terms{concat(node.integer("dim"), node.inputs())}; },
       as_output},
      {"stack", "data...", "num_args=None axis=0", stack},
      {"SliceChannel split", "data", "num_outputs axis=1 squeeze_axis=False", split, unknown,
       nullptr, [](const Attributes& given) { return given.count("num_outputs"); }},
      {"slice crop", "data", "begin end step=()", slice, as_output},
      {"slice_axis", "data", "axis begin end", slice_axis, as_output},
      {"slice_like", "data shape_like", "axes=()", slice_like, as_output},
      {"Pad pad", "data", "mode pad_width constant_value=0", pad, as_output},
      {"tile", "data", "reps", tile},
      {"repeat", "data", "repeats axis=None", repeat},
      {"reverse flip", "data", "axis", reverse, as_output},
      {"broadcast_to", "data", "shape=()",
       [](const Node& node) {
         return Terms{node[0].expanded(node[0].integers(known_sizes(node)))};
       },
       as_output},
      {"broadcast_axis broadcast_axes", "data", "axis=() size=()",
       [](const Node& node) {
         return Terms{stretched(node[0], node[0].integers(node.integers("axis")),
                                node[0].integers(node.integers("size")))};
       },
       as_output},
      {"broadcast_like", "lhs rhs", "lhs_axes=None rhs_axes=None", broadcast_like, as_output},
      {"shape_array", "data", "", [](const Node& node) { return Terms{node[0].shape()}; }},
      {"size_array", "data", "",
       [](const Node& node) { return Terms{emit(ops::Size{}, {node[0]}).reshaped({1})}; }},
      // A value is wherever its graph runs, whatever `ctx` says.
      {"_zeros", "", "shape dtype=float32 ctx=", [](const Node& node) { return filled(node, 0); }},
      {"_ones", "", "shape dtype=float32 ctx=", [](const Node& node) { return filled(node, 1); }},
      {"_full", "", "shape value dtype=float32 ctx=",
       [](const Node& node) { return filled(node, node.real("value")); }},
      {"_arange", "",
       "start stop=None step=1 repeat=1 infer_range=False dtype=float32 ctx=", count_up},
  };
}

}  // namespace troupe::mxnet
