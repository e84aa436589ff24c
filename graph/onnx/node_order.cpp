#include "graph/onnx/node_order.hpp"

#include <algorithm>
#include <unordered_set>

#include "support/fail.hpp"
#include "support/scratch_map.hpp"

namespace troupe::onnx_import {
namespace {

using Names = std::vector<std::string_view>;

Names values_read_by(const onnx::NodeProto& node);

/// The values that a body takes from the graphs around it.
Names captures_of(const onnx::GraphProto& body) {
  std::unordered_set<std::string_view> seen;
  for (const auto& input : body.input()) seen.insert(input.name());
  for (const auto& initializer : body.initializer()) seen.insert(initializer.name());
  for (const auto& initializer : body.sparse_initializer())
    seen.insert(initializer.values().name());
  for (const auto& node : body.node()) seen.insert(node.output().begin(), node.output().end());

  Names captures;
  const auto read = [&](std::string_view name) {
    if (seen.insert(name).second) captures.push_back(name);
  };
  for (const auto& node : body.node()) std::ranges::for_each(values_read_by(node), read);
  for (const auto& output : body.output()) read(output.name());
  return captures;
}

Names values_read_by(const onnx::NodeProto& node) {
  Names names(node.input().begin(), node.input().end());
  for (const auto& attribute : node.attribute()) {
    if (attribute.has_g()) std::ranges::copy(captures_of(attribute.g()), std::back_inserter(names));
  }
  return names;
}

struct Visit {
  const onnx::NodeProto* node;
  Names inputs = values_read_by(*node);
  std::size_t next_input = 0;
};

/// `path` leads from readers to producers, and its last node reads from `first`.
[[noreturn]] void refuse_cycle(const std::vector<Visit>& path, const onnx::NodeProto* first) {
  constexpr std::ptrdiff_t most_named = 8;
  const std::ptrdiff_t length = path.end() - std::ranges::find(path, first, &Visit::node);
  std::string names = in_quotes(name_of(*first));
  for (std::ptrdiff_t step = 0; step < std::min(length, most_named); ++step) {
    names += " -> " + in_quotes(name_of(*path.rbegin()[step].node));
  }
  fail(ErrorCode::invalid_model, "the graph has a cycle: {}{}", names,
       length > most_named ? " -> ..." : "");
}

}  // namespace

const std::string& name_of(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::vector<const onnx::NodeProto*> in_dependency_order(const onnx::GraphProto& graph) {
  ScratchMap<std::string_view, const onnx::NodeProto*> producers(graph.node_size());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) {
      if (!output.empty()) producers.emplace(output, &node);
    }
  }

  enum class State : std::uint8_t { unseen, on_path, placed };
  ScratchMap<const onnx::NodeProto*, State> states(graph.node_size());
  std::vector<const onnx::NodeProto*> order;
  std::vector<Visit> path;
  const auto enter = [&](const onnx::NodeProto* node) {
    State& state = states[node];
    if (state == State::on_path) refuse_cycle(path, node);
    if (state == State::placed) return;
    state = State::on_path;
    path.push_back({node});
  };

  for (const onnx::NodeProto& root : graph.node()) {
    enter(&root);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_input < visit.inputs.size()) {
        const auto producer = producers.find(visit.inputs[visit.next_input++]);
        if (producer != producers.end()) enter(producer->second);
      } else {
        states[visit.node] = State::placed;
        order.push_back(visit.node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace troupe::onnx_import
