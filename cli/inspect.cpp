#include <algorithm>
#include <map>
#include <unordered_map>

#include "cli/commands.hpp"
#include "cli/console.hpp"

namespace troupe::cli {
namespace {

void print_ports(std::string_view heading, const std::vector<Port>& ports) {
  print_line("{}:", heading);
  for (const Port& port : ports) {
    print_line("  {}  {}{}", printable(port.name), printable(to_string(port)),
               port.has_default ? "  (has a default)" : "");
  }
}

void print_census(std::string_view heading, const std::vector<NodeInfo>& nodes) {
  std::map<std::string, std::size_t> counts;
  for (const NodeInfo& node : nodes) {
    ++counts[printable(node.op) + (node.unsupported.empty() ? "" : "  (unsupported)")];
  }
  print_line("{}: {}", heading, nodes.size());
  for (const auto& [op, count] : counts) print_line("  {:5}  {}", count, op);
}

/// A DOT string that shows both lines as they are.
std::string dot_label(std::string_view first, std::string_view second = {}) {
  std::string text = "\"";
  for (const char c : second.empty() ? std::string(first) : fmt::format("{}\n{}", first, second)) {
    if (c == '"' || c == '\\') text += '\\';
    if (c == '\n') {
      text += "\\n";
    } else if (c == '&') {
      text += "&amp;";
    } else {
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return text + '"';
}

void print_dot(const Model& model) {
  print_line("digraph actors {{");
  print_line("  node [shape=box, style=rounded, fontname=Helvetica];");
  print_line("  edge [fontname=Helvetica, fontsize=10];");
  // Boxes are numbered, so that only labels hold the model's own text.
  std::unordered_map<std::string, std::size_t> senders;
  std::size_t count = 0;
  const auto add_arrow = [&](const std::string& value, const std::string& label, std::size_t box) {
    if (const auto sender = senders.find(value); sender != senders.end()) {
      print_line("  n{} -> n{} [label={}];", sender->second, box, dot_label(label));
    }
  };

  for (const Port& input : model.inputs()) {
    print_line("  n{} [shape=ellipse, label={}];", count, dot_label(input.name, to_string(input)));
    senders[input.name] = count++;
  }
  print_line("  subgraph cluster_device {{");
  print_line("  label={};", dot_label(to_string(model.device())));
  const std::size_t first_actor = count;
  for (const NodeInfo& actor : model.actors()) {
    print_line("  n{} [label={}];", count, dot_label(actor.op, actor.name));
    for (const NodeInfo::Operand& output : actor.outputs) senders[output.name] = count;
    ++count;
  }
  print_line("  }}");
  for (std::size_t box = first_actor; const NodeInfo& actor : model.actors()) {
    for (const NodeInfo::Operand& input : actor.inputs)
      add_arrow(input.name, to_string(input.type), box);
    ++box;
  }
  for (const Port& output : model.outputs()) {
    print_line("  n{} [shape=ellipse, label={}];", count,
               dot_label(output.name, to_string(output)));
    add_arrow(output.value_name, "", count++);
  }
  print_line("}}");
}

}  // namespace

void inspect(const Settings& settings, const InspectArguments& arguments) {
  const Graph graph = Graph::load(arguments.model);
  if (!arguments.dot) {
    print_ports("inputs", graph.inputs());
    print_ports("outputs", graph.outputs());
    print_census("operators", graph.nodes());
  }
  const Runtime runtime(settings.runtime);
  const Model model = runtime.compile(graph, settings.compile);
  if (arguments.dot) {
    print_dot(model);
  } else {
    print_census("actors on " + to_string(model.device()), model.actors());
  }
}

}  // namespace troupe::cli
