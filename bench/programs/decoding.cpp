// Times greedy decoding with the loop in the graph, and prints the figures as JSON.
// bench/peers/decoder_peers.py does the same for the peers.

#include <fmt/ranges.h>

#include <atomic>
#include <future>
#include <map>

#include "bench/programs/timing.hpp"
#include "examples/common/program.hpp"
#include "troupe/troupe.hpp"

namespace {

namespace ops = troupe::ops;
using troupe::Symbol;
using troupe::Symbols;
using troupe::Tensor;
using Clock = std::chrono::steady_clock;
using Ids = std::vector<std::int64_t>;

struct Settings {
  std::filesystem::path model;
  std::filesystem::path prompt;
  troupe::RuntimeOptions runtime;
  troupe::CompileOptions compile;
  std::int64_t tokens = 64;
  std::int64_t head_size = 64;
  int runs = 3;
  bool times_attention = false;
};

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

/// Takes a "prompt" of [1, length], and calls `on_token` for each token that follows it. The
/// decoder has the ports that Hugging Face's exporters give one.
troupe::Graph greedy_loop(const troupe::Graph& decoder, const Settings& settings,
                          const std::function<void(std::int64_t)>& on_token) {
  constexpr std::string_view past = "past_key_values.";
  troupe::Graph graph("decoding");
  const auto list = [&](const Ids& values) {
    return graph.constant(Tensor::of<std::int64_t>({std::ssize(values)}, values));
  };
  const auto number = [&](std::int64_t value) { return graph.constant(Tensor::scalar(value)); };
  // The states are the tokens that the decoder has yet to see, how many it has seen, and its
  // caches.
  Symbols first{graph.input("prompt", troupe::DType::int64, {1, troupe::dynamic}), number(0)};
  for (const troupe::Port& port : decoder.inputs()) {
    if (!port.name.starts_with(past)) continue;
    const troupe::Shape declared = port.type.shape.value_or(troupe::Shape());
    first.push_back(
        graph.constant(Tensor::zeros(port.type.dtype, {1, declared[1], 0, settings.head_size})));
  }

  const auto step = [&](const Symbols& states) {
    const Symbol total = states[1] + graph.add(ops::Size{}, states[0]);
    const auto row = [&](Symbol values) {
      return graph.add(ops::Reshape{}, values, list({1, -1}));
    };
    const auto flat = [&](Symbol value) { return graph.add(ops::Reshape{}, value, list({1})); };
    Symbols arguments;
    std::vector<std::string> presents;
    for (const troupe::Port& port : decoder.inputs()) {
      if (port.name.starts_with(past)) {
        arguments.push_back(states[2 + presents.size()]);
        presents.push_back("present." + port.name.substr(past.size()));
      } else if (port.name == "attention_mask") {
        arguments.push_back(row(graph.add(ops::Expand{}, number(1), flat(total))));
      } else if (port.name == "position_ids") {
        arguments.push_back(row(graph.add(ops::Range{}, states[1], total, number(1))));
      } else if (port.name == "use_cache_branch") {
        arguments.push_back(flat(graph.add(ops::Greater{}, states[1], number(0))));
      } else {
        arguments.push_back(states[0]);
      }
    }
    const Symbols results = graph.call(decoder, arguments);
    const std::vector<troupe::Port> outputs = decoder.outputs();
    const auto result = [&](const std::string& name) {
      return results.at(std::ranges::find(outputs, name, &troupe::Port::name) - outputs.begin());
    };
    const Symbol logits = graph.add(ops::Gather{.axis = 1}, result("logits"), number(-1));
    Symbols next{graph.add(ops::ArgMax{.axis = 1}, logits), total};
    graph.callback(
        [on_token](const auto& inputs) {
          on_token(inputs[0].tensor().template item<std::int64_t>());
        },
        {next[0]});
    for (const std::string& name : presents) next.push_back(result(name));
    return troupe::LoopValues{.states = next};
  };
  const auto goes_on = [&](const Symbols& /*states*/) {
    return graph.constant(Tensor::scalar(true));
  };
  graph.output(
      "seen",
      graph.while_loop(first, goes_on, step, {.max_iterations = settings.tokens}).states[1]);
  return graph;
}

/// Adds up the time of attention after the prompt.
struct AttentionClock : troupe::Observer {
  void stop(const troupe::Activity& activity) override {
    if (activity.op.ends_with("Attention") && activity.path.find("[0]") == std::string_view::npos)
      ticks += (activity.stopped - activity.started).count();
  }

  std::atomic<Clock::rep> ticks = 0;
};

void decode(const Settings& settings) {
  const troupe::Inputs request = troupe::read_tensors(settings.prompt);
  Ids tokens;
  std::vector<Clock::time_point> times;
  const auto note = [&](std::int64_t token) {
    tokens.push_back(token);
    times.push_back(Clock::now());
  };
  const Clock::time_point launch = Clock::now();
  const troupe::Runtime runtime(settings.runtime);
  const troupe::Model model = runtime.compile(
      greedy_loop(troupe::Graph::load(settings.model), settings, note), settings.compile);
  model.run(request);
  const double first_seconds = seconds_between(launch, times.front());

  const auto attention = std::make_shared<AttentionClock>();
  if (settings.times_attention) runtime.attach(attention);
  std::vector<double> prompts;
  std::vector<double> steps;
  std::vector<double> attentions;
  const auto count = static_cast<double>(settings.tokens - 1);
  for (int run = 0; run < settings.runs; ++run) {
    tokens.clear();
    times.clear();
    const Clock::time_point start = Clock::now();
    model.run(request);
    prompts.push_back(seconds_between(start, times.front()));
    steps.push_back(seconds_between(times.front(), times.back()) / count);
    attentions.push_back(
        std::chrono::duration<double>(Clock::duration(attention->ticks.exchange(0))).count() /
        count);
  }
  fmt::println(
      R"({{"first_ms": {}, "prompt_ms": {}, "step_ms": {}, "attention_ms": {}, "peak_rss_mb": {}, "ids": {}}})",
      1000 * first_seconds, 1000 * bench::median(prompts), 1000 * bench::median(steps),
      1000 * bench::median(attentions), bench::megabytes("VmHWM:"), tokens);
}

/// How long the threads take to read as many bytes as the file has. No decoder can be faster.
void read_memory(const Settings& settings) {
  constexpr std::size_t line = 64 / sizeof(std::uint64_t);
  constexpr std::size_t ahead = 64 * line;
  const std::size_t threads = std::max(settings.runtime.threads, 1);
  const std::size_t share = file_size(settings.model) / sizeof(std::uint64_t) / threads;
  const std::vector<std::uint64_t> words(threads * share + ahead, 1);
  const auto read = [&](std::size_t thread) {
    std::uint64_t sum = 0;
    for (int pass = 0; pass < 10; ++pass) {
      // One word of each cache line brings all of it.
      for (std::size_t at = thread * share; at < (thread + 1) * share; at += line) {
        __builtin_prefetch(&words[at + ahead]);
        sum += *static_cast<const volatile std::uint64_t*>(&words[at]);
      }
    }
    return sum;
  };
  std::vector<double> times(settings.runs);
  for (double& time : times) {
    time = bench::seconds_for([&] {
      std::vector<std::future<std::uint64_t>> readers;
      for (std::size_t thread = 0; thread < threads; ++thread)
        readers.push_back(std::async(std::launch::async, read, thread));
    });
  }
  fmt::println(R"({{"step_ms": {}}})", 100 * bench::median(times));
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Times a language model's greedy decoding.");
  Settings settings;
  bool only_reads = false;
  app.add_option("model", settings.model)->required();
  app.add_option("--input", settings.prompt, "An .npz file with the prompt");
  app.add_option("--tokens", settings.tokens)->check(CLI::Range(2, 1 << 20));
  app.add_option("--head-size", settings.head_size);
  app.add_option("--threads", settings.runtime.threads);
  app.add_option("--runs", settings.runs)->check(CLI::PositiveNumber);
  app.add_option("--precision", settings.compile.precision)
      ->transform(CLI::CheckedTransformer(std::map<std::string, troupe::Precision>{
          {"f32", troupe::Precision::f32}, {"f16", troupe::Precision::f16}}));
  app.add_flag("--attention", settings.times_attention, "Also time the nodes of attention");
  app.add_flag("--memory", only_reads, "Only read as many bytes as the file has");
  return examples::run_program(app, argc, argv, [&] {
    (only_reads ? read_memory : decode)(settings);
    return true;
  });
}
