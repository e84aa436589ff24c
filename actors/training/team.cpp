// Training on workers. Each has the variables, takes a share of the batch, sums its gradients with
// the others' and finds the new values, which it holds back until the next step tells it that this
// one counted. The client applies the same sums to a copy of its own. It can therefore start a new
// team from any workers at all, and a loss costs only the attempt.

#include "actors/cluster/client/cluster.hpp"
#include "actors/cluster/client/deploy.hpp"
#include "actors/model/loaded_model.hpp"
#include "actors/training/batch_shares.hpp"
#include "actors/training/stepper.hpp"
#include "graph/builder/builder.hpp"
#include "graph/custom/node.hpp"
#include "kernels/copy.hpp"
#include "support/fail.hpp"

namespace troupe::actors {
namespace {

/// For each shard that has the variables, the last of its calls that counted.
using Accepted = std::unordered_map<ShardId, CallId>;

class StepCall final : public RemoteCall {
 public:
  StepCall(const BatchShares& shares, std::size_t batch_size, const Accepted& accepted,
           const Gate& gate)
      : shares_(shares), batch_size_(batch_size), accepted_(accepted), gate_(gate) {}

  void fill(protocol::Feed& feed, const ir::Shard& /*shard*/, std::size_t rank,
            std::size_t size) override {
    if (rank == 0) attempt.clear();
    attempt[feed.shard] = feed.call;
    auto [first_row, rows, all_rows, fraction, values] = shares_.share(rank, size);
    const auto known = accepted_.find(feed.shard);
    const bool has_variables = known != accepted_.end();
    if (has_variables) feed.accepted = known->second;
    const auto rest = std::span(inputs).subspan(
        batch_size_, has_variables ? std::size_t{ir::StepInput::count} : std::dynamic_extent);
    values.insert(values.end(), rest.begin(), rest.end());
    values[batch_size_ + ir::StepInput::first_row] = Tensor::scalar(first_row);
    values[batch_size_ + ir::StepInput::rows] = Tensor::scalar(rows);
    values[batch_size_ + ir::StepInput::all_rows] = Tensor::scalar(all_rows);
    values[batch_size_ + ir::StepInput::fraction] = Tensor::scalar(fraction);
    for (Value& value : values) {
      feed.values.push_back({static_cast<std::uint32_t>(feed.values.size()), std::move(value)});
    }
  }

  bool is_stopped() const override { return has_expired || gate_.is_closed(); }

  /// The shards of the latest attempt.
  Accepted attempt;
  std::atomic<bool> has_expired = false;

 private:
  const BatchShares& shares_;
  const std::size_t batch_size_;
  const Accepted& accepted_;
  const Gate& gate_;
};

void refuse_auxiliary_states(const ir::Graph& graph) {
  ir::for_each_node(graph, [](const ir::Node& node) {
    if (node.op.is<ops::CustomNode>() && node.op.as<ops::CustomNode>().state_count() > 0) {
      fail(ErrorCode::unsupported, "{} {} has auxiliary states, which workers cannot keep in step",
           node.op.def().name, in_quotes(node.name));
    }
  });
}

class Team final : public Stepper {
 public:
  Team(std::shared_ptr<RuntimeCore> runtime, ir::TrainingStep& step, const CompileOptions& options)
      : runtime_(std::move(runtime)),
        splitter_(std::move(step.splitter)),
        batch_size_(step.batch.size()),
        output_count_(step.outputs.size()),
        change_count_(step.weight_count),
        update_(compile_on(runtime_, GraphAccess::wrap(std::move(step.update)), {})),
        cluster_(Cluster::open(runtime_, options)) {
    refuse_auxiliary_states(step.whole);
    for (const ir::Terminal& output : step.whole.outputs)
      result_types_.push_back(output.edge->type);
    const auto is_effectful = [](const ir::Node& node) {
      return node.op.is_effectful() && node.op.traits().opaque;
    };
    Cluster::Programme programme{
        {{.share = splitter_->obstacle().empty() ? 1.0 : 0.0,
          .takes_all = true,
          .has_effects = std::ranges::any_of(step.whole.nodes, is_effectful),
          .team = ir::Teamwork{output_count_, change_count_, step.variables.size()}}},
        {},
        false};
    programme.subgraphs.front().graph = std::make_shared<ir::Graph>(std::move(step.whole));
    add_digests(*programme.subgraphs.front().graph, programme.digests);
    cluster_->connect(false);
    cluster_->serve(std::move(programme));
    explain(splitter_->obstacle());
  }

  Outcome run(std::vector<Value> inputs, const RequestOptions& options) override {
    const Gate::Pass pass = runtime_->enter();
    // A link may still be sending them after the step has ended, so none may be borrowed.
    const kernels::Context context = runtime_->cpu().context();
    for (Value& input : inputs) input = kernels::for_application(context, input);
    const std::vector batch(inputs.begin(),
                            inputs.begin() + static_cast<std::ptrdiff_t>(batch_size_));
    const BatchShares shares(cut_for(batch), batch);
    StepCall call(shares, batch_size_, accepted_, runtime_->gate());
    call.inputs = std::move(inputs);
    call.outputs.resize(change_count_ + cluster_->options.workers.size() * output_count_);
    wait_for(call, options);
    attempt_ = std::move(call.attempt);

    Outcome outcome;
    for (std::size_t index = 0; index < output_count_; ++index) {
      std::vector<Value> parts;
      for (std::size_t rank = 0; rank < attempt_.size(); ++rank) {
        parts.push_back(call.outputs[change_count_ + rank * output_count_ + index]);
        check_answer(parts.back(), result_types_[index]);
      }
      outcome.outputs.push_back(shares.joined(index, parts));
    }
    const auto given = std::span(call.inputs).subspan(batch_size_);
    std::vector<Value> arguments{given[ir::StepInput::learning_rate], given[ir::StepInput::number]};
    arguments.insert(arguments.end(), given.begin() + ir::StepInput::count, given.end());
    std::ranges::move(std::span(call.outputs).first(change_count_), std::back_inserter(arguments));
    outcome.values = run_in_order(update_, std::move(arguments), {});
    return outcome;
  }

  void accept() noexcept override { accepted_.swap(attempt_); }
  void forget() noexcept override { accepted_.clear(); }

  const Model& model() const override { return update_; }

  std::vector<std::string> workers() const override {
    const Gate::Pass pass = runtime_->enter();
    std::vector<std::string> addresses;
    for (const ModelPart& part : cluster_->placement()) addresses.push_back(part.worker);
    return addresses;
  }

 private:
  const ir::Cut& cut_for(std::span<const Value> batch) {
    constexpr std::size_t most_cuts = 4096;
    std::vector<Type> types;
    for (const Value& value : batch) types.push_back(Type::of(value));
    std::string key = comma_separated(types, [](const Type& type) { return to_string(type); });
    if (const auto known = cuts_.find(key); known != cuts_.end()) return known->second;
    if (cuts_.size() == most_cuts) cuts_.clear();
    const ir::Cut& cut = cuts_.emplace(std::move(key), splitter_->cut(types)).first->second;
    explain(cut.obstacle);
    return cut;
  }

  void explain(const std::string& obstacle) {
    if (obstacle.empty() || cluster_->options.workers.size() == 1 ||
        std::exchange(has_explained_, true))
      return;
    warn(
        fmt::format("one worker takes the whole batch, since {}; if the examples are independent, "
                    "declare their axis for each input in TrainOptions::batch_axes",
                    obstacle));
  }

  void wait_for(StepCall& call, const RequestOptions& options) {
    call.subgraph = 0;
    cluster_->submit(call);
    if (!call.ended.wait(after(TimePoint::clock::now(), options.deadline))) {
      call.has_expired = true;
      runtime_->note_stop();
    }
    call.ended.wait();
    if (call.ending.failure) throw Error(*call.ending.failure);
    if (!call.ending.skipped) return;
    if (call.has_expired) fail(ErrorCode::deadline_exceeded, "the step's deadline passed");
    fail(ErrorCode::shut_down, "the runtime has shut down");
  }

  const std::shared_ptr<RuntimeCore> runtime_;
  const std::unique_ptr<ir::BatchSplitter> splitter_;
  /// By the types of a batch.
  std::unordered_map<std::string, ir::Cut> cuts_;
  bool has_explained_ = false;
  const std::size_t batch_size_;
  const std::size_t output_count_;
  std::vector<Type> result_types_;
  const std::size_t change_count_;
  const Model update_;
  const std::shared_ptr<Cluster> cluster_;
  Accepted accepted_;
  Accepted attempt_;
};

}  // namespace

std::unique_ptr<Stepper> make_team(const std::shared_ptr<RuntimeCore>& runtime,
                                   ir::TrainingStep& step, const CompileOptions& options) {
  check_cluster_options(options);
  require(!options.outputs_stay_on_device, "the outputs of a step on workers cannot stay there");
  require(
      options.pins.empty() && options.spread.empty(),
      "in training each worker runs the whole graph, so there can be no pins and no spread loops");
  return std::make_unique<Team>(runtime, step, options);
}

}  // namespace troupe::actors
