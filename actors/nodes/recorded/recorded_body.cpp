#include "actors/nodes/recorded/recorded_body.hpp"

#include "actors/nodes/control_actor.hpp"
#include "actors/nodes/frame.hpp"
#include "graph/ir/attention_ops.hpp"
#include "graph/ir/control.hpp"
#include "graph/ir/internal_ops.hpp"
#include "kernels/cache_positions.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

/// A part of the arena. It is "borrowed", since the next launch overwrites it.
class RecordedBody::ArenaBuffer final : public Buffer {
 public:
  ArenaBuffer(Blocks::node_type block, Blocks* free_blocks, Device device)
      : Buffer(block.mapped(), block.key(), Ownership::borrowed, device),
        block_(std::move(block)),
        free_blocks_(free_blocks) {}
  ~ArenaBuffer() override { free_blocks_->insert(std::move(block_)); }

 private:
  Blocks::node_type block_;
  Blocks* free_blocks_;
};

RecordedBody::RecordedBody(Submission& submission, const Frame& frame)
    : submission_(submission),
      host_(frame.plan().context),
      context_{host_.threads, host_.memory, host_.precision, this},
      frame_(frame),
      capture_(submission.device().accelerator().make_capture()) {}

RecordedBody::~RecordedBody() { submission_.device().recorded_bytes -= bytes_; }

BufferRef RecordedBody::add_block(std::size_t bytes) {
  GpuDevice& device = submission_.device();
  bytes_ += bytes;
  const std::size_t in_all = device.recorded_bytes += bytes;
  if (in_all > device.accelerator().capacity() / 4) {
    fail(ErrorCode::out_of_memory, "recordings may take only a quarter of the device's memory");
  }
  return blocks_.emplace_back(submission_.allocate(bytes));
}

BufferRef RecordedBody::allocate(std::size_t bytes) {
  auto fit = free_blocks_.lower_bound(bytes);
  if (fit == free_blocks_.end() || fit->first / 8 > bytes) {
    fit = free_blocks_.emplace(bytes, add_block(bytes)->data());
  }
  return BufferRef(std::make_unique<ArenaBuffer>(free_blocks_.extract(fit), &free_blocks_,
                                                 submission_.device().name));
}

Tensor RecordedBody::reserve(DType dtype, const Shape& shape, const Strides& strides) {
  const BufferRef block = add_block(byte_size(dtype, shape.element_count()));
  return tensor_over(borrow_buffer(block->data(), {}, block->device()), dtype, shape, strides);
}

Tensor RecordedBody::place_for(const Tensor& value) {
  if (is_on_host(value)) return clone(value);
  return reserve(value.dtype(), value.shape(), kernels::layout_like(value.shape(), value));
}

void RecordedBody::copy(const Tensor& source, const Tensor& target) {
  queue().copy(source, target);
}

Tensor RecordedBody::upload(const Tensor& tensor) {
  const Tensor target =
      reserve(tensor.dtype(), tensor.shape(), kernels::layout_like(tensor.shape(), tensor));
  submission_.upload(tensor, target);
  return target;
}

kernels::Fault* RecordedBody::watch(Explain explain) {
  BufferRef slot = submission_.device().pinned().allocate(sizeof(kernels::Fault));
  watches_.push_back({blame_, std::move(explain), std::move(slot)});
  return &watches_.back().fault();
}

std::vector<Tensor> RecordedBody::record(const Plan& body, std::vector<Tensor> arguments) {
  const ir::Graph& outline = *body.outline;
  std::vector<Tensor> values(outline.edges.size());
  std::vector<std::size_t> reads(outline.edges.size());
  const auto take = [&](const ir::Edge* edge, const Tensor& constant) {
    submission_.read(constant);
    if (constant || edge == nullptr) return constant;
    Tensor& value = values[edge->id];
    return ++reads[edge->id] == edge->uses ? std::move(value) : value;
  };
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    values[outline.inputs[index].edge->id] = std::move(arguments[index]);
  }

  auto planned = body.nodes.begin();
  for (const ir::Node& node : outline.nodes) {
    std::vector<Tensor> inputs;
    for (const ir::Edge* const input : node.inputs) {
      inputs.push_back(take(input, planned->intake.constants[inputs.size()]));
    }
    std::vector<Tensor> outputs = record_node(*planned++, std::move(inputs));
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      values[node.outputs[index]->id] = std::move(outputs[index]);
    }
  }

  std::vector<Tensor> results;
  auto constant = body.constant_results.begin();
  for (const ir::Terminal& output : outline.outputs) {
    const Tensor& computed = values[output.edge->id];
    results.push_back(computed ? computed : constant++->tensor());
  }
  return results;
}

std::vector<Tensor> RecordedBody::record_node(const PlanNode& node, std::vector<Tensor> inputs) {
  if (node.op.is<ops::If>()) return record_if(node, inputs);
  if (node.op.is<ops::Transfer>()) {
    const bool uploads = !node.op.as<ops::Transfer>().to_host && is_on_host(inputs[0]);
    return {uploads ? upload(inputs[0]) : inputs[0]};
  }
  if (std::ranges::count(passing_, &node) > 0) {
    const Shape& query = inputs[ops::CachedAttention::query].shape();
    require(query.rank() == 3, "its query is {}", query);
    const Tensor place = reserve(DType::int64, {kernels::GrownCaches::layout_size(query[0])}, {1});
    layouts_.push_back({inputs[ops::CachedAttention::layout] = place, query[1]});
  }
  kernels::Call& call = calls_.emplace_back(
      node.op, node.kernel, node.placement == ir::Placement::accelerator ? context_ : host_,
      std::vector<Tensor>(inputs.size()), node.output_count);
  blame_ = [&frame = frame_, &node, &call, path = path_](const Error& fault) {
    return node.label.explain(fault, call.inference().inputs(), frame.path() + path);
  };
  for (std::size_t index = 0; index < inputs.size(); ++index) call.set_input(index, inputs[index]);
  call.prepare();
  call.run();
  std::vector<Tensor> outputs;
  for (Value& output : call.outputs()) outputs.push_back(std::exchange(output, {}).tensor());
  return outputs;
}

std::vector<Tensor> RecordedBody::record_if(const PlanNode& node,
                                            const std::vector<Tensor>& inputs) {
  const auto record_branch = [&](std::size_t branch) {
    const auto first =
        inputs.begin() + static_cast<std::ptrdiff_t>(ir::first_captured_input(node.op, branch));
    const Plan& body = node.bodies[branch];
    const std::string outer = path_;
    path_ += fmt::format("{}[{}]/", node.label.name(), ir::role_of_body(node.op, branch));
    std::vector<Tensor> results = record(body, {first, first + std::ssize(body.entries)});
    path_ = outer;
    return results;
  };
  const Tensor& condition = inputs[0];
  if (is_on_host(condition)) return record_branch(is_true(condition) ? 0 : 1);

  ir::require_condition(condition.shape());
  std::vector<Tensor> outputs;
  const auto record_side = [&](std::size_t branch) {
    for (std::size_t index = 0; const Tensor& result : record_branch(branch)) {
      const Shape& shape = result.shape();
      if (branch == 0) {
        outputs.push_back(
            context_.allocate(result.dtype(), shape, kernels::layout_like(shape, result)));
      }
      require(shape == outputs[index].shape(), "its branches give different shapes");
      kernels::copy(context_, result, outputs[index++]);
    }
  };
  const Tensor truth = kernels::converted(context_, condition, DType::boolean);
  capture_->branch(truth, [&] { record_side(0); }, [&] { record_side(1); });
  return outputs;
}

void RecordedBody::finish() { recording_ = std::exchange(capture_, nullptr)->finish(); }

void RecordedBody::launch() const {
  for (const FaultWatch& watch : watches_) submission_.watch(watch);
  submission_.queue().launch(*recording_);
}

}  // namespace troupe::actors
