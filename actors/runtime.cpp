// Puts a runtime together. This is the one file that names both the core and what is built on it.

#include "actors/cluster/client/deploy.hpp"
#include "actors/cluster/client/remote_actor.hpp"
#include "actors/cluster/worker/all_reduce_actor.hpp"
#include "actors/model/handles.hpp"
#include "actors/nodes/custom_actor.hpp"
#include "actors/nodes/recorded/recorded_loop_actor.hpp"
#include "actors/nodes/recorded/region_actor.hpp"
#include "actors/nodes/transfer_actor.hpp"
#include "graph/ir/gradient_ops.hpp"
#include "graph/ir/internal_ops.hpp"

namespace troupe {
namespace actors {
namespace {

ActorFactory actor_for(const ir::Node& node) {
  const ir::Op& op = node.op;
  if (op.is<ops::Loop>()) {
    return node.placement == ir::Placement::accelerator ? spawn_node<RecordedLoopActor>
                                                        : spawn_node<LoopActor>;
  }
  if (op.is<ops::If>()) return spawn_node<BranchActor>;
  if (op.is<ops::CustomNode>()) return spawn_node<CustomActor>;
  if (op.is<ops::Region>()) return spawn_node<RegionActor>;
  if (op.is<ops::Transfer>()) return spawn_node<TransferActor>;
  if (op.is<ops::Remote, ops::Fetch>()) return spawn_node<RemoteActor>;
  if (op.is<ops::AllReduce>()) return spawn_node<AllReduceActor>;
  return nullptr;
}

constexpr RuntimeCore::Assembly assembly{actor_for, deploy};

}  // namespace
}  // namespace actors

Runtime::Runtime(const RuntimeOptions& options) : Runtime(options, actors::Drive::threads) {}

Runtime::Runtime(const RuntimeOptions& options, actors::Drive drive)
    : core_(actors::guarded([&] {
        return std::make_shared<actors::RuntimeCore>(options, drive, actors::assembly);
      })) {}

}  // namespace troupe
