#include "actors/pipeline/typing.hpp"

#include <algorithm>

namespace troupe::actors {
namespace {

/// Whether no item can take both.
bool are_alternatives(const WiredStage::Branches& one, const WiredStage::Branches& other) {
  return std::ranges::any_of(one, [&](const auto& branch) {
    const auto found = other.find(branch.first);
    return found != other.end() && found->second != branch.second;
  });
}

/// What reaches a stage. Of a field that several branches give, it has each version.
std::vector<Port> arriving_fields(const PipelineCore& pipeline, std::size_t number,
                                  const std::vector<KnownFields>& given) {
  const WiredStage& wired = pipeline.stages[number].wired();
  const auto branches_from = [&](std::size_t source) {
    return pipeline.stages[source].wired().branches_to(source, number);
  };
  std::vector<Port> all;
  std::vector<std::size_t> giver_of;
  for (const std::size_t source : wired.sources) {
    std::vector<Port> beside;
    for (std::size_t index = 0; index < all.size(); ++index) {
      if (wired.declared.by_time ||
          !are_alternatives(branches_from(source), branches_from(giver_of[index]))) {
        beside.push_back(all[index]);
      }
    }
    for (const Port& port : given[source].value_or(std::vector<Port>())) {
      add_port(beside, port);
      all.push_back(port);
      giver_of.push_back(source);
    }
  }
  return all;
}

/// Checks a stage against what its sources give, and returns what it gives itself.
KnownFields check_stage(const PipelineCore& pipeline, std::size_t number,
                        const ModelBinding* binding, const std::vector<KnownFields>& given) {
  const WiredStage& wired = pipeline.stages[number].wired();
  const bool is_all = std::ranges::all_of(
      wired.sources, [&](std::size_t source) { return given[source].has_value(); });
  std::vector<Port> wanted = binding != nullptr ? binding->takes() : wired.declared.takes;
  // What is missing may come from a stage that declares nothing.
  for (Port& port : wanted) port.has_default = port.has_default || !is_all;

  std::vector<Port> known;
  for (const Port& field : arriving_fields(pipeline, number, given)) {
    if (const Port* const port = find_port(wanted, field.name)) {
      require_fields(KnownFields({field}), std::span(port, 1));
    }
    const auto twin = std::ranges::find(known, field.name, &Port::name);
    if (twin == known.end()) {
      known.push_back(field);
    } else if (twin->type != field.type) {
      twin->type = {};
    }
  }
  require_fields(known, wanted);
  if (wired.role == WiredStage::Role::route && is_all) return known;
  return binding != nullptr ? binding->gives(known) : wired.declared.gives;
}

}  // namespace

void check_types(const PipelineCore& pipeline, const Bindings& bindings) {
  std::vector<KnownFields> given{pipeline.options.inputs};
  given.resize(pipeline.options.sources.size());
  for (std::size_t number = given.size(); number + 1 < pipeline.stages.size(); ++number) {
    try {
      given.push_back(check_stage(pipeline, number, bindings[number].get(), given));
    } catch (const Error& error) {
      throw in_stage(pipeline.stages[number].wired().declared.name, error);
    }
  }
}

}  // namespace troupe::actors
