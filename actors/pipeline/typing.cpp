#include "actors/pipeline/typing.hpp"

namespace troupe::actors {
namespace {

/// Checks a stage against what its sources give, and returns what it gives itself.
KnownFields check_stage(const WiredStage& wired, const ModelBinding* binding,
                        const std::vector<KnownFields>& given) {
  std::vector<Port> known;
  bool is_all = true;
  for (const std::size_t source : wired.sources) {
    is_all = is_all && given[source];
    for (const Port& port : given[source].value_or(std::vector<Port>())) add_port(known, port);
  }
  std::vector<Port> wanted = binding != nullptr ? binding->takes() : wired.declared.takes;
  // What is missing may come from a stage that declares nothing.
  for (Port& port : wanted) port.has_default = port.has_default || !is_all;
  require_fields(known, wanted);
  return binding != nullptr ? binding->gives(known) : wired.declared.gives;
}

}  // namespace

void check_types(const PipelineCore& pipeline, const Bindings& bindings) {
  std::vector<KnownFields> given{pipeline.options.inputs};
  for (std::size_t number = 1; number + 1 < pipeline.stages.size(); ++number) {
    const WiredStage& wired = pipeline.stages[number].wired();
    try {
      given.push_back(check_stage(wired, bindings[number].get(), given));
    } catch (const Error& error) {
      throw in_stage(wired.declared.name, error);
    }
  }
}

}  // namespace troupe::actors
