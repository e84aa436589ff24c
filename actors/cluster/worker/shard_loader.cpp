#include "actors/cluster/worker/shard_loader.hpp"

#include "actors/model/loaded_model.hpp"
#include "graph/builder/builder.hpp"
#include "support/fail.hpp"

namespace troupe::actors {

std::size_t bytes_of(const protocol::WeightLabel& label) {
  require(label.shape.is_static(), "a weight cannot have the shape {}", label.shape);
  return byte_size(label.dtype, label.shape.element_count());
}

ShardLoader::ShardLoader(protocol::Load& load, WeightCache& cache)
    : graph_(std::move(load.graph)),
      labels_(std::move(load.weights)),
      options_{load.device, load.precision, load.optimize, load.loop_window,
               load.membership.has_value() || load.keeps_outputs} {
  options_.weights = load.weight_format;
  for (std::uint32_t number = 0; number < labels_.size(); ++number) {
    const Digest& digest = labels_[number].digest;
    if (const Tensor* const known = cache.find(digest)) {
      cached_[digest] = *known;
    } else if (fetched_.try_emplace(digest).second) {
      wanted_.push_back(number);
    }
  }
}

std::optional<std::uint32_t> ShardLoader::next_to_fetch() {
  constexpr std::size_t enough = std::size_t{16} << 20;
  if (asked_ == wanted_.size() || asked_bytes_ >= enough) return std::nullopt;
  asked_bytes_ += bytes_of(labels_[wanted_[asked_]]);
  return wanted_[asked_++];
}

void ShardLoader::take(protocol::Weight& weight) {
  require(asked_ > 0 && weight.number == wanted_.front() && weight.tensor,
          "it sent a weight that was not asked for");
  const protocol::WeightLabel& label = labels_[weight.number];
  fetched_[label.digest] = std::move(weight.tensor);
  asked_bytes_ -= bytes_of(label);
  --asked_;
  wanted_.pop_front();
}

std::shared_ptr<LoadedModel> ShardLoader::compile(const std::shared_ptr<RuntimeCore>& runtime) {
  for (const auto& [digest, tensor] : fetched_) {
    if (digest_of(tensor) == digest) continue;
    fail(
        ErrorCode::invalid_model,
        "a weight does not have its digest; the model's file may have changed since it was loaded");
  }
  are_checked_ = true;

  const auto weights = std::make_shared<Weights>(cached_);
  weights->insert(fetched_.begin(), fetched_.end());
  ir::EncodedGraph encoded{std::move(graph_), {}};
  for (const auto& [digest, dtype, shape] : labels_) {
    require(Type::of(weights->at(digest)) == Type{dtype, shape}, "a weight is not {}",
            Type{dtype, shape});
    encoded.weights.push_back(std::make_shared<ir::Constant>(
        dtype, shape, [weights, key = digest] { return weights->at(key); }));
  }
  auto model = RuntimeAccess::loaded(
      compile_on(runtime, GraphAccess::wrap(ir::decode(std::move(encoded))), options_));
  // The plan has what it needs of them. Only a state reads its first value later.
  if (!model->bound || model->bound->states.empty()) weights->clear();
  return model;
}

void ShardLoader::add_to(WeightCache& cache) const {
  if (!are_checked_) return;
  for (const auto& [digest, tensor] : fetched_) cache.add(digest, tensor, tensor.bytes().size());
}

}  // namespace troupe::actors
