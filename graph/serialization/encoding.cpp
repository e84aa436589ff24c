#include "graph/serialization/encoding.hpp"

#include <unordered_map>

#include "graph/custom/node.hpp"
#include "graph/ir/control.hpp"
#include "support/fail.hpp"

namespace troupe::ir {
namespace {

static_assert(static_cast<int>(Engine::cuda) == 4, "files hold these numbers, so add to the end");

class Encoder {
 public:
  EncodedGraph run(const Excerpt& excerpt) && {
    write_(encoding_version, excerpt.source->name, excerpt.source->is_lenient);
    write_(length_of(excerpt.inputs));
    for (const Terminal& input : excerpt.inputs) {
      write_(input.port);
      add_constant(input.fallback);
    }
    add_contents(excerpt);
    for (const Terminal& output : excerpt.outputs) write_(output.port);
    return {std::move(write_.parcel), std::move(weights_)};
  }

 private:
  using Numbers = std::unordered_map<const Edge*, std::uint32_t>;

  static std::uint32_t length_of(const auto& list) {
    return static_cast<std::uint32_t>(list.size());
  }

  /// The inputs of a body are not written, since they follow from those of its node.
  void add_contents(const Excerpt& excerpt) {
    Numbers numbers;
    for (const Terminal& input : excerpt.inputs) numbers.emplace(input.edge, length_of(numbers));
    write_(length_of(excerpt.nodes));
    for (const Node* const node : excerpt.nodes) {
      write_(node->name, length_of(node->inputs));
      for (const Edge* const input : node->inputs) add_reference(input, numbers);
      add_op(*node);
      write_(node->op.engine(), node->op.annotations(), length_of(node->outputs));
      for (const Edge* const output : node->outputs) {
        write_(output->name);
        numbers.emplace(output, length_of(numbers));
      }
    }
    write_(length_of(excerpt.outputs));
    for (const Terminal& output : excerpt.outputs) add_reference(output.edge, numbers);
  }

  void add_reference(const Edge* edge, const Numbers& numbers) {
    if (edge == nullptr) return write_(Reference::left_out);
    if (edge->constant) return add_constant(edge->constant, edge->name);
    write_(Reference::value, numbers.at(edge));
  }

  /// Null is left out. A constant gets its number after those that it is derived from.
  void add_constant(const ConstantPtr& constant, std::string_view name = {}) {
    if (!constant) return write_(Reference::left_out);
    if (const auto known = constants_.find(constant.get()); known != constants_.end())
      return write_(Reference::known_constant, name, known->second);
    if (const auto* const wide = constant->origin<Widened>()) {
      write_(Reference::widened, name);
      add_constant(wide->narrow);
    } else if (const auto* const turned = constant->origin<Transposed>()) {
      write_(Reference::transposed, name);
      add_constant(turned->matrix);
    } else if (const auto* const rows = constant->origin<QuantizedRows>()) {
      write_(Reference::quantized, name);
      for (const ConstantPtr& part : {rows->codes, rows->scales, rows->zeros}) add_constant(part);
      write_(constant->shape(), rows->bits, rows->block_size, rows->allows_int8);
    } else if (is_weight(*constant)) {
      write_(Reference::weight, name);
      weights_.push_back(constant);
    } else {
      write_(Reference::small_constant, name, constant->load());
    }
    constants_.emplace(constant.get(), length_of(constants_));
  }

  void add_op(const Node& node) {
    const Op& op = node.op;
    if (op.is<ops::CustomNode>()) {
      const auto& custom = op.as<ops::CustomNode>();
      return write_(custom_operator, custom.definition->name, custom.definition->parameters,
                    custom.form, custom.has_fresh_objects);
    }
    if (op.traits().is_local) {
      fail(ErrorCode::unsupported, "{} {} cannot leave its process", op.def().name,
           in_quotes(node.name));
    }
    write_(op.def().name);
    if (op.is<ops::Loop>()) write_(op.as<ops::Loop>());
    if (op.is<ops::If>()) write_(length_of(op.bodies()[0]->inputs));
    for (const auto& body : op.bodies()) add_contents(Excerpt::whole(*body));
    write_(length_of(op.def().attributes));
    for (const Attribute& attribute : op.def().attributes) {
      write_(attribute.name, op.get(attribute));
    }
  }

  wire::Writer write_;
  std::unordered_map<const Constant*, std::uint32_t> constants_;
  std::vector<ConstantPtr> weights_;
};

}  // namespace

Excerpt Excerpt::whole(const Graph& graph) {
  Excerpt excerpt{&graph, graph.inputs, {}, graph.outputs};
  for (const Node& node : graph.nodes) excerpt.nodes.push_back(&node);
  return excerpt;
}

bool is_weight(const Constant& constant) {
  return constant.dtype() != DType::string &&
         constant.shape().element_count() > Constant::most_eager_elements;
}

EncodedGraph encode(const Excerpt& excerpt) { return Encoder().run(excerpt); }

}  // namespace troupe::ir
