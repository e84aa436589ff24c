#include "graph/onnx/node_order.hpp"

#include <algorithm>
#include <unordered_map>

#include "messaging/fail.hpp"

namespace troupe::onnx_import {
namespace {

struct Visit {
  const onnx::NodeProto* node;
  int next_input = 0;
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
  std::unordered_map<std::string_view, const onnx::NodeProto*> producers;
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) {
      if (!output.empty()) producers.emplace(output, &node);
    }
  }

  enum class State : std::uint8_t { unseen, on_path, placed };
  std::unordered_map<const onnx::NodeProto*, State> states;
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
      if (visit.next_input < visit.node->input_size()) {
        const auto producer = producers.find(visit.node->input(visit.next_input++));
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
