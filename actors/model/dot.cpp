#include "actors/model/dot.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "troupe/tools.hpp"

namespace troupe {
namespace {

/// Graphviz would read the whole file as Latin-1 for one stray byte.
std::string as_utf8(const std::string& text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

/// Shapes and boxes are numbered, so that only labels hold the model's own text.
class Drawing {
 public:
  std::string of(const Model& model) && {
    placement_ = model.placement();
    device_ = placement_.empty() ? model.device() : Device();
    Senders senders = begin("digraph actors", model.inputs());
    open_box(to_string(device_), "solid");
    draw_nodes(model.actors(), senders);
    close();
    return end(model.outputs(), senders);
  }

  std::string of(const Graph& graph) && {
    Senders senders = begin("digraph nodes", graph.inputs());
    draw_nodes(graph.nodes(), senders);
    return end(graph.outputs(), senders);
  }

 private:
  /// The shape that each value of one graph or body comes from.
  using Senders = std::unordered_map<std::string, std::size_t>;

  Senders begin(std::string_view heading, const std::vector<Port>& inputs) {
    open(heading);
    line("node [shape=box, style=rounded, fontname=Helvetica];");
    line("edge [fontname=Helvetica, fontsize=10];");
    return draw_inputs(inputs);
  }
  std::string end(const std::vector<Port>& outputs, const Senders& senders) {
    draw_outputs(outputs, senders);
    // Graphviz pulls a shape into every box that mentions it, so arrows come outside them all.
    for (const std::string& arrow : arrows_) line(arrow);
    close();
    return std::move(text_);
  }

  void line(std::string_view text) { text_ += fmt::format("{:{}}{}\n", "", 2 * depth_, text); }

  void open(std::string_view heading) {
    line(fmt::format("{} {{", heading));
    ++depth_;
  }
  void open_box(std::string_view title, std::string_view style) {
    open(fmt::format("subgraph cluster_{}", boxes_++));
    line(fmt::format("label={}; style={};", dot_label(title), style));
  }
  void close() {
    --depth_;
    line("}");
  }

  std::size_t add_shape(std::string_view attributes) {
    line(fmt::format("n{} [{}];", shapes_, attributes));
    return shapes_++;
  }
  std::size_t add_port(const Port& port) {
    return add_shape("shape=ellipse, label=" + dot_label(port.name, to_string(port)));
  }
  void add_arrow(const Senders& senders, const std::string& value, std::string_view title,
                 std::size_t receiver) {
    if (const auto sender = senders.find(value); sender != senders.end()) {
      arrows_.push_back(
          fmt::format("n{} -> n{} [label={}];", sender->second, receiver, dot_label(title)));
    }
  }

  Senders draw_inputs(const std::vector<Port>& inputs) {
    Senders senders;
    for (const Port& input : inputs) senders[input.value_name] = add_port(input);
    return senders;
  }
  void draw_outputs(const std::vector<Port>& outputs, const Senders& senders) {
    for (const Port& output : outputs) add_arrow(senders, output.value_name, "", add_port(output));
  }

  /// For each node in the body of a Remote, its workers. Its replicas follow each other.
  std::vector<std::string> workers_within(const NodeInfo& remote) const {
    std::vector<std::string> places(remote.op == "Remote" ? remote.bodies.front().nodes.size() : 0);
    for (std::size_t next = 0; const ModelPart& part : placement_) {
      if (places.empty() || part.portion != remote.name) continue;
      for (const std::size_t end = next + part.nodes.size(); next < end; ++next) {
        places[next % places.size()] += fmt::format("\n{} {}", part.worker, to_string(part.device));
      }
    }
    return places;
  }

  void draw_nodes(const std::vector<NodeInfo>& nodes, Senders& senders,
                  const std::vector<std::string>& places = {}) {
    for (const NodeInfo& node : nodes) {
      const std::string place = places.empty() ? "" : places[&node - nodes.data()];
      if (!node.bodies.empty()) open_box(node.name, "rounded");
      const bool is_elsewhere = node.device != device_ && node.op != "Transfer";
      std::string caption = node.name + place;
      if (!node.algorithm.empty()) caption += '\n' + node.algorithm;
      const std::size_t shape =
          add_shape("label=" + dot_label(node.op + (is_elsewhere ? " on cpu" : ""), caption) +
                    (node.falls_back ? ", color=red" : ""));
      for (const NodeInfo::Operand& input : node.inputs) {
        add_arrow(senders, input.name, to_string(input.type), shape);
      }
      for (const NodeInfo::Operand& output : node.outputs) senders[output.name] = shape;
      for (const NodeInfo::Body& body : node.bodies) draw_body(body, workers_within(node));
      if (!node.bodies.empty()) close();
    }
  }

  void draw_body(const NodeInfo::Body& body, const std::vector<std::string>& places) {
    open_box(body.role, "dashed");
    Senders senders = draw_inputs(body.inputs);
    draw_nodes(body.nodes, senders, places);
    draw_outputs(body.outputs, senders);
    close();
  }

  std::vector<ModelPart> placement_;
  Device device_;
  std::size_t depth_ = 0;
  std::size_t shapes_ = 0;
  std::size_t boxes_ = 0;
  std::vector<std::string> arrows_;
  std::string text_;
};

}  // namespace

std::string dot_label(std::string_view first, std::string_view second) {
  std::string text = "\"";
  for (const char c :
       as_utf8(second.empty() ? std::string(first) : fmt::format("{}\n{}", first, second))) {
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

std::string to_dot(const Model& model) { return Drawing().of(model); }
std::string to_dot(const Graph& graph) { return Drawing().of(graph); }

}  // namespace troupe
