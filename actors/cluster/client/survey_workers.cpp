// The public face of a survey.

#include "actors/cluster/client/deploy.hpp"
#include "actors/model/handles.hpp"

namespace troupe {

std::vector<WorkerStatus> survey_workers(const Runtime& runtime,
                                         const std::vector<std::string>& addresses) {
  return actors::guarded([&] {
    const std::shared_ptr<actors::RuntimeCore>& core = RuntimeAccess::core(runtime);
    const actors::Gate::Pass pass = core->enter();
    const CompileOptions options{.workers = addresses};
    actors::check_cluster_options(options);
    return actors::Cluster::open(core, options)->examine();
  });
}

}  // namespace troupe
