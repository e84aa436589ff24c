// A pipeline for Graphviz.

#include <fmt/chrono.h>

#include <array>

#include "actors/model/dot.hpp"
#include "actors/model/handles.hpp"
#include "actors/pipeline/pipeline_core.hpp"

namespace troupe {
namespace {

using actors::WiredStage;

std::string stage_shape(const actors::StageState& stage) {
  const WiredStage& wired = stage.wired();
  const Stage& declared = wired.declared;
  std::string details(to_string(wired.role));
  if (details.empty()) return "shape=ellipse, label=" + dot_label(declared.name);
  if (stage.batch_size() > 1) details += fmt::format(" in batches of {}", stage.batch_size());
  if (declared.every > 1) details += fmt::format(", one item in {}", declared.every);
  if (const std::optional<TimeJoin>& join = declared.by_time) {
    details += fmt::format("\njoins the {} within {}",
                           join->match == TimeJoin::Match::nearest ? "nearest" : "latest",
                           std::chrono::duration<double, std::milli>(join->tolerance));
  }
  return (wired.role == WiredStage::Role::route ? "shape=diamond, style=solid, label=" : "label=") +
         dot_label(declared.name, details);
}

std::string channel_caption(const Channel& channel) {
  constexpr std::array policies{"block", "refuse", "drop oldest"};
  if (channel.overload == Overload::keep_latest) return "keep latest";
  return fmt::format("{} at {}", policies.at(static_cast<std::size_t>(channel.overload)),
                     channel.capacity);
}

}  // namespace

std::string to_dot(const Pipeline& pipeline) {
  std::string text =
      "digraph pipeline {\n"
      "  node [shape=box, style=rounded, fontname=Helvetica];\n"
      "  edge [fontname=Helvetica, fontsize=10];\n";
  const std::deque<actors::StageState>& stages = actors::checked(pipeline.core_)->stages;
  for (const actors::StageState& stage : stages) {
    text += fmt::format("  n{} [{}];\n", stage.number, stage_shape(stage));
    for (const std::size_t source : stage.wired().sources) {
      const bool is_branch = stages[source].wired().role == WiredStage::Role::route;
      text += fmt::format("  n{} -> n{} [label={}{}];\n", source, stage.number,
                          dot_label(channel_caption(stage.wired().declared.channel)),
                          is_branch ? ", style=dashed" : "");
    }
  }
  return text + "}\n";
}

}  // namespace troupe
