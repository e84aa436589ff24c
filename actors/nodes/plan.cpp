#include "actors/nodes/plan.hpp"

#include <ranges>

#include "actors/devices/submission.hpp"
#include "actors/nodes/kernel_actor.hpp"
#include "actors/nodes/precedence.hpp"
#include "actors/nodes/product_actor.hpp"
#include "graph/custom/node.hpp"
#include "graph/decoders/caches.hpp"
#include "graph/ir/control.hpp"
#include "kernels/cpu/registry.hpp"
#include "messaging/tensor/strides.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

struct Sender {
  Routes* routes;
  std::size_t output;
};

void connect(Sender sender, Intake& intake, std::size_t receiver, std::size_t input) {
  sender.routes->push_back({sender.output, receiver, intake.ports.size()});
  intake.ports.push_back(input);
}

/// Also returns the outputs that no route carries.
std::vector<std::size_t> mark_moves(Routes& routes, std::size_t output_count) {
  std::vector<bool> sent_later(output_count);
  for (Route& route : std::views::reverse(routes)) {
    if (route.output >= cue) continue;
    route.moves = !sent_later[route.output];
    sent_later[route.output] = true;
  }
  std::vector<std::size_t> unread;
  for (std::size_t output = 0; output < output_count; ++output) {
    if (!sent_later[output]) unread.push_back(output);
  }
  return unread;
}

void check_custom_engine(const ir::Node& node) {
  const Engine own = node.placement == ir::Placement::accelerator ? Engine::cuda : Engine::native;
  if (node.op.engine() != Engine::any && node.op.engine() != own) {
    kernels::refuse_engine(node.op.engine(), {&own, 1});
  }
}

class Planner {
 public:
  /// `uploads` is null unless there is an accelerator.
  Planner(ir::Graph graph, const Setting& setting, kernels::Derivatives& derivatives,
          Submission* uploads)
      : plan_{setting},
        graph_(std::move(graph)),
        derivatives_(derivatives),
        uploads_(uploads),
        senders_(graph_.edges.size()),
        producers_(graph_.edges.size()) {}

  Plan run() && {
    plan_.entries.resize(graph_.inputs.size());
    for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
      senders_[graph_.inputs[index].edge->id] = {&plan_.entries[index], 0};
    }
    if (graph_.is_body) last_effect_ = &plan_.turn;
    for (ir::Node& node : graph_.nodes) add_node(node);
    add_sink();
    add_cues();

    for (Routes& entry : plan_.entries) mark_moves(entry, 1);
    for (PlanNode& node : plan_.nodes) node.unread = mark_moves(node.routes, node.output_count);
    plan_.outline = std::make_shared<ir::Graph>(std::move(graph_));
    return std::move(plan_);
  }

 private:
  /// How a node wants a constant.
  enum class Form : std::uint8_t { as_it_is, absorbed, on_device, channels_last_on_device };

  static Form form_for(const ir::Node& node, std::size_t input,
                       const kernels::Blueprint& blueprint) {
    if (blueprint.is_absorbed(input)) return Form::absorbed;
    if (node.placement != ir::Placement::accelerator || !node.op.bodies().empty() ||
        input >= node.op.def().first_setting) {
      return Form::as_it_is;
    }
    const bool is_filter = node.op.traits().channels_last && input == 1;
    return is_filter ? Form::channels_last_on_device : Form::on_device;
  }

  Tensor convert(const Tensor& loaded, Form form) const {
    if (form == Form::as_it_is) return loaded;
    const Shape& shape = loaded.shape();
    const Submission::Piece piece(*uploads_);
    const bool is_filter = form == Form::channels_last_on_device && shape.rank() >= 3;
    Tensor uploaded = uploads_->context().allocate(
        loaded.dtype(), shape, is_filter ? channels_last(shape) : row_major(shape));
    uploads_->upload(loaded, uploaded);
    return uploaded;
  }

  Tensor use_constant(ir::Edge& edge, Form form) {
    const auto make = [&](const Tensor& loaded) {
      return std::make_shared<Tensor>(convert(loaded, form));
    };
    const std::string name = fmt::format("tensor in form {}", static_cast<int>(form));
    Tensor value = form == Form::absorbed ? outline(edge.type.dtype, edge.constant->shape())
                                          : *derivatives_.get<Tensor>(edge.constant, name, make);
    // Shape rules may read a small one again.
    if (--edge.uses == 0 && value.size() > ir::Constant::most_eager_elements) edge.constant.reset();
    return value;
  }

  void add_inputs(const ir::Node& node, const kernels::Blueprint& blueprint, Intake& intake) {
    const std::size_t receiver = plan_.nodes.size() - 1;
    intake.constants.resize(node.inputs.size());
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      ir::Edge* const edge = node.inputs[input];
      if (edge == nullptr) continue;
      if (edge->constant) {
        intake.constants[input] = use_constant(*edge, form_for(node, input, blueprint));
      } else {
        connect(senders_[edge->id], intake, receiver, input);
      }
    }
    if (node.op.is_effectful() && last_effect_ != nullptr) {
      connect({last_effect_, signal}, intake, receiver, signal);
    }
    if (intake.ports.empty()) connect({&plan_.go, signal}, intake, receiver, signal);
  }

  /// Leaves the node with the outlines of its bodies.
  std::vector<Plan> plan_bodies(ir::Node& node) const {
    if (node.op.is<ops::Remote>()) return {};
    std::vector<Plan> plans;
    ir::Bodies outlines;
    for (const auto& body : node.op.bodies()) {
      ir::Graph own = body->copy();
      if (node.op.is<ops::Loop>() && !plan_.keeps_constants) add_sequence_exits(own);
      plans.push_back(Planner(std::move(own), plan_, derivatives_, uploads_).run());
      outlines.push_back(plans.back().outline);
    }
    if (!plans.empty()) node.op = node.op.with_bodies(std::move(outlines));
    return plans;
  }

  static std::vector<bool> caches_of(const ir::Node& node) {
    if (!node.op.is<ops::Loop>()) return {};
    std::vector<bool> caches(node.op.as<ops::Loop>().carried);
    for (std::size_t index = 0; index < caches.size(); ++index) {
      const std::optional<ir::Cache> cache = ir::cache_behind(*node.op.bodies()[0], index);
      caches[index] = cache && cache->input == 1 + index;
    }
    return std::ranges::count(caches, true) > 0 ? caches : std::vector<bool>();
  }

  void add_node(ir::Node& node) {
    std::vector<bool> caches = caches_of(node);
    std::vector<Plan> bodies = plan_bodies(node);
    PlanNode& planned = plan_.nodes.emplace_back(PlanNode{node.op,
                                                          {graph_, node},
                                                          node.outputs.size(),
                                                          node.placement,
                                                          std::move(bodies),
                                                          plan_.actor_for(node)});
    planned.caches = std::move(caches);
    try {
      const bool is_offloaded = node.placement == ir::Placement::accelerator;
      kernels::Blueprint blueprint(node, is_offloaded ? uploads_->context() : plan_.context,
                                   derivatives_);
      if (node.op.is<ops::CustomNode>()) {
        check_custom_engine(node);
        for (const ir::Edge* const output : node.outputs)
          planned.output_types.push_back(output->type);
      } else if (planned.spawn == nullptr) {
        const kernels::KernelRegistry& registry = is_offloaded
                                                      ? uploads_->device().accelerator().kernels()
                                                      : kernels::cpu::registry_for(node);
        planned.kernel = registry.build(blueprint, node.op.engine());
        if (is_offloaded) uploads_->finish();
        planned.algorithm = blueprint.algorithm();
        planned.joint = std::move(blueprint.joint);
        planned.spawn = planned.joint ? spawn_node<ProductActor> : spawn_node<KernelActor>;
      }
      for (const ir::Edge* const input : node.inputs) {
        if (!plan_.keeps_constants) break;
        planned.written_constants.push_back(input != nullptr ? input->constant : nullptr);
      }
      add_inputs(node, blueprint, planned.intake);
    } catch (...) {
      throw planned.label.explain(current_error());
    }
    if (node.op.is_effectful()) last_effect_ = &planned.routes;
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      senders_[node.outputs[index]->id] = {&planned.routes, index};
    }
    if (!node.outputs.empty()) producers_[node.outputs[0]->id] = &planned;
  }

  void add_sink() {
    const std::size_t sink = plan_.nodes.size();
    for (std::size_t index = 0; index < graph_.outputs.size(); ++index) {
      ir::Edge& edge = *graph_.outputs[index].edge;
      if (edge.constant) {
        connect({&plan_.go, plan_.constant_results.size()}, plan_.sink, sink, index);
        plan_.constant_results.emplace_back(use_constant(edge, Form::as_it_is));
      } else {
        connect(senders_[edge.id], plan_.sink, sink, index);
      }
      if (producers_[edge.id] != nullptr) producers_[edge.id]->result = index;
    }
    for (PlanNode& node : plan_.nodes) {
      if (node.routes.empty()) connect({&node.routes, signal}, plan_.sink, sink, signal);
    }
    // A request must not end while it is still sending its inputs, so it sends "go" last.
    if (!graph_.is_body || plan_.sink.ports.empty()) {
      connect({&plan_.go, signal}, plan_.sink, sink, signal);
    }
  }

  /// They come last, since a node whose only route was a cue could not report its failure.
  void add_cues() {
    for (const auto [first, second] : find_precedences(graph_, plan_.context.threads.count())) {
      connect({&plan_.nodes[first].routes, cue}, plan_.nodes[second].intake, second, signal);
    }
  }

  Plan plan_;
  ir::Graph graph_;
  kernels::Derivatives& derivatives_;
  Submission* uploads_;
  /// Both by edge. Only a node's first output has a producer here.
  std::vector<Sender> senders_;
  std::vector<PlanNode*> producers_;
  Routes* last_effect_ = nullptr;
};

}  // namespace

Plan make_plan(ir::Graph graph, const Setting& setting) {
  kernels::Derivatives derivatives;
  const Gate::Pass pass = setting.device->gate.enter();
  GpuDevice* const gpu = setting.device->as_gpu();
  const auto uploads =
      gpu != nullptr ? std::make_unique<Submission>(*gpu, setting.context, nullptr) : nullptr;
  return Planner(std::move(graph), setting, derivatives, uploads.get()).run();
}

}  // namespace troupe::actors
