#include "kernels/cuda/graph_capture.hpp"

#include "kernels/cuda/gpu_stream.hpp"

namespace troupe::kernels::cuda {
namespace {

using device::LoopCounters;
using Decision = device::DecisionArguments;

static_assert(sizeof(LoopCounters) == Capture::counter_count * sizeof(std::int64_t));

/// So that this thread and others may allocate, load kernels and poll meanwhile.
constexpr cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;

/// A stream whose commands go into a graph: a new one, or the body of a conditional node.
class OpenGraph {
 public:
  explicit OpenGraph(Gpu& gpu, cudaGraph_t body = nullptr)
      : stream(gpu), gpu_(gpu), owns_graph_(body == nullptr) {
    const Gpu::Current current(gpu);
    check(owns_graph_
              ? cudaStreamBeginCapture(stream.handle(), mode)
              : cudaStreamBeginCaptureToGraph(stream.handle(), body, nullptr, nullptr, 0, mode));
  }
  ~OpenGraph() {
    const Gpu::Current current(gpu_);
    if (!has_ended_ && cudaStreamEndCapture(stream.handle(), &graph_) != cudaSuccess)
      cudaGetLastError();
    if (owns_graph_ && graph_ != nullptr) cudaGraphDestroy(graph_);
  }

  /// The graph lasts as long as this does.
  cudaGraph_t end() {
    const Gpu::Current current(gpu_);
    has_ended_ = true;
    check(cudaStreamEndCapture(stream.handle(), &graph_));
    return graph_;
  }

  /// Adds a conditional node, after a kernel that sets its condition. Returns its bodies' graphs.
  cudaGraph_t* add_conditional(cudaGraphConditionalNodeType type, unsigned bodies,
                               Decision& decision) {
    const Gpu::Current current(gpu_);
    check(cudaGraphConditionalHandleCreate(&decision.handle, progress().graph));
    decide("decide_first", decision);

    const Progress now = progress();
    cudaGraphNodeParams parameters{};
    parameters.type = cudaGraphNodeTypeConditional;
    parameters.conditional = {decision.handle, type, bodies, nullptr};
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddNode(&node, now.graph, now.last_nodes, now.edges, now.count, &parameters));
    check(cudaStreamUpdateCaptureDependencies(stream.handle(), &node, nullptr, 1,
                                              cudaStreamSetCaptureDependencies));
    return parameters.conditional.phGraph_out;
  }

  void decide(std::string_view function, const Decision& decision) {
    stream.run({"conditions.cuh", "DecisionArguments", function}, {1, 1}, &decision);
  }

  GpuStream stream;

 private:
  struct Progress {
    cudaGraph_t graph = nullptr;
    const cudaGraphNode_t* last_nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    std::size_t count = 0;
  };

  Progress progress() const {
    Progress now;
    cudaStreamCaptureStatus status{};
    check(cudaStreamGetCaptureInfo(stream.handle(), &status, nullptr, &now.graph, &now.last_nodes,
                                   &now.edges, &now.count));
    if (status != cudaStreamCaptureStatusActive) check(cudaErrorStreamCaptureInvalidated);
    return now;
  }

  const Gpu& gpu_;
  const bool owns_graph_;
  bool has_ended_ = false;
  cudaGraph_t graph_ = nullptr;
};

class GraphCapture final : public Capture {
 public:
  explicit GraphCapture(Gpu& gpu) : gpu_(gpu), whole_(gpu) {}

  Queue& queue() override { return innermost_->stream; }

  void branch(const Tensor& condition, Body then, Body otherwise) override {
    Decision decision{{}, data_of<bool>(condition), nullptr};
    const cudaGraph_t* const bodies = innermost_->add_conditional(cudaGraphCondTypeIf, 2, decision);
    record_into(bodies[0], then);
    record_into(bodies[1], otherwise);
  }

  void loop(const Tensor& condition, const Tensor& counters, Body body) override {
    Decision decision{{}, data_of<bool>(condition), data_of<LoopCounters>(counters)};
    record_into(*innermost_->add_conditional(cudaGraphCondTypeWhile, 1, decision), [&] {
      body();
      innermost_->decide("decide_again", decision);
    });
  }

  void read_row(const Tensor& table, const Tensor& counters, const Tensor& row) override {
    move(false, table, row, counters);
  }
  void write_row(const Tensor& row, const Tensor& counters, const Tensor& table) override {
    move(true, table, row, counters);
  }

  std::unique_ptr<CommandGraph> finish() override {
    return std::make_unique<GraphRecording>(gpu_, whole_.end());
  }

 private:
  /// If it throws, the capture is only destroyed, which does not look at `innermost_`.
  void record_into(cudaGraph_t graph, Body body) {
    OpenGraph inner(gpu_, graph);
    OpenGraph* const outer = std::exchange(innermost_, &inner);
    body();
    innermost_ = outer;
    inner.end();
  }

  void move(bool into_table, const Tensor& table, const Tensor& row, const Tensor& counters) const {
    const device::TableArguments arguments{
        data_of<std::uint8_t>(table), data_of<std::uint8_t>(row),
        static_cast<std::int64_t>(byte_size(row.dtype(), row.size())),
        data_of<LoopCounters>(counters)};
    innermost_->stream.run({"copies.cuh", "TableArguments", "move_row", {into_table}},
                           {blocks_for(arguments.bytes, device::CopyArguments::piece)}, &arguments);
  }

  Gpu& gpu_;
  OpenGraph whole_;
  OpenGraph* innermost_ = &whole_;
};

}  // namespace

std::unique_ptr<Capture> make_graph_capture(Gpu& gpu) {
  return std::make_unique<GraphCapture>(gpu);
}

}  // namespace troupe::kernels::cuda
