#include "serving/models/embedder.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "serving/http/message.hpp"
#include "troupe/tokenizer.hpp"

namespace troupe::serving {
namespace {

/// From "text" to the encoder's inputs and "token_count".
stages::Map tokenizing(const Tokenizer& tokenizer, const std::vector<Port>& inputs,
                       std::size_t limit) {
  return {[=](const Item& item) {
    const Encoding encoding = tokenizer.encode(
        item["text"].item<std::string>(),
        {.split_special_tokens = true, .max_length = EncodeOptions::unlimited, .pad = false});
    const auto count = std::ssize(encoding.ids);
    if (count == 0 || encoding.ids.size() > limit) {
      throw Error(
          ErrorCode::invalid_argument,
          fmt::format("the text has {} tokens, but the model takes from 1 to {}", count, limit));
    }
    std::vector<std::int64_t> positions(count);
    std::iota(positions.begin(), positions.end(), 0);
    const std::map<std::string_view, const std::vector<std::int64_t>*> rows{
        {"input_ids", &encoding.ids},
        {"attention_mask", &encoding.attention_mask},
        {"token_type_ids", &encoding.type_ids},
        {"position_ids", &positions}};
    Item fields{{"token_count", Tensor::scalar<std::int64_t>(count)}};
    for (const Port& port : inputs) {
      const auto row = rows.find(port.name);
      if (row == rows.end()) continue;
      fields.add(port.name,
                 Tensor::of<std::int64_t>({1, count}, *row->second).cast(port.type.dtype));
    }
    return fields;
  }};
}

/// `states` has a row for each token.
std::vector<double> pooled(const Tensor& states, Pooling pooling) {
  const std::span<const float> all = states.values<float>();
  std::vector<double> mean(states.shape().back());
  const std::span<const float> rows = pooling == Pooling::mean    ? all
                                      : pooling == Pooling::first ? all.first(mean.size())
                                                                  : all.last(mean.size());
  const double share = static_cast<double>(mean.size()) / static_cast<double>(rows.size());
  for (std::size_t start = 0; start < rows.size(); start += mean.size()) {
    for (std::size_t column = 0; column < mean.size(); ++column)
      mean[column] += share * rows[start + column];
  }
  return mean;
}

stages::Map pooling_stage(const EmbedderFolder& contents) {
  return {[output = contents.output, pooling = contents.pooling.value_or(Pooling::first),
           normalizes = contents.normalizes](const Item& item) {
    std::vector<double> vector = pooled(item[output].cast(DType::float32), pooling);
    const double length =
        std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
    for (double& element : vector) element /= normalizes && length > 0 ? length : 1;
    return Item{{"vector", Tensor::of<double>({std::ssize(vector)}, vector).cast(DType::float32)},
                {"token_count", item["token_count"]}};
  }};
}

std::vector<Stage> embedding_stages(const Runtime& runtime, const std::filesystem::path& folder,
                                    const EmbedderFolder& contents, const ModelOptions& options) {
  const Tokenizer tokenizer(folder);
  const Model model = runtime.compile(contents.graph, options.compile);
  stages::Infer encode{.model = model, .batching = {options.batch_size()}, .keep = {"token_count"}};
  if (options.batch_size() > 1) {
    encode.batching.buckets = {16, 32, 64, 128, 256, 512};
    for (const Port& port : model.inputs()) encode.batching.padding.push_back({port.name});
    for (const Port& port : model.outputs()) {
      if (port.name == contents.output ? contents.pooling.has_value()
                                       : port.type.shape.value_or(Shape()).rank() == 3) {
        encode.batching.padding.push_back({port.name});
      }
    }
  }
  return {{.name = "tokenize",
           .work = tokenizing(tokenizer, model.inputs(), contents.max_tokens),
           .channel = {Embedder::most_texts}},
          {.name = "encode",
           .work = encode,
           .concurrency = options.batch_size() > 1 ? 0 : concurrency_for(model)},
          {"pool", pooling_stage(contents)}};
}

}  // namespace

Embedder::Embedder(const Runtime& runtime, const std::filesystem::path& folder,
                   const EmbedderFolder& contents, const ModelOptions& options)
    : pipeline_(runtime, embedding_stages(runtime, folder, contents, options)),
      max_tokens_(contents.max_tokens),
      dimensions_(
          pipeline_.submit({{"text", Tensor::scalar<std::string>("a")}}).wait()["vector"].size()) {}

std::size_t Embedder::waiting() const {
  const std::vector<StageCounters> stages = pipeline_.counters();
  return stages[0].depth + stages[1].depth;
}

Cancel Embedder::embed(const std::vector<std::string_view>& texts, const RequestOptions& options,
                       std::function<void(const Embeddings&)> done) const {
  static std::atomic<std::uint64_t> requests = 0;
  const auto all = std::make_shared<Embeddings>();
  const auto collect = [all](const Delivery& delivery) {
    if (all->error) return;
    if (!delivery.result.ok()) {
      const Error& error = delivery.result.error();
      all->error.emplace(error.code(),
                         fmt::format("input {}: {}", delivery.sequence, error.what()));
      return;
    }
    all->vectors.push_back(delivery.result.outputs()["vector"]);
    all->tokens += delivery.result.outputs()["token_count"].item<std::int64_t>();
  };
  const auto conclude = [all, count = texts.size(), done = std::move(done)](StreamEnd /*end*/) {
    if (!all->error && all->vectors.size() < count) {
      all->error.emplace(ErrorCode::out_of_memory, "the request ran out of memory");
    }
    done(*all);
  };
  const PipelineStream stream =
      pipeline_.open(std::to_string(++requests),
                     {.on_result = collect, .on_end = conclude, .ends_on_failure = true});
  try {
    for (const std::string_view text : texts)
      stream.push({{"text", Tensor::scalar(std::string(text))}}, options);
  } catch (const std::exception&) {
    // A text has failed and closed the stream, or memory has run out. `conclude` says which.
    if (stream.is_open()) stream.cancel();
  }
  stream.close();
  return [stream] { stream.cancel(); };
}

}  // namespace troupe::serving
