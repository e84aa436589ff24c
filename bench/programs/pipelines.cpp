// Troupe's side of pipelines.py, which says what each of these shows.
//
//     pipelines streams SILERO.onnx CHUNKS.npy THREADS SCORES.npy
//     pipelines alone SILERO.onnx CHUNKS.npy THREADS SCORES.npy
//     pipelines callers MINILM.onnx
//     pipelines overload
//     pipelines swaps SILERO.onnx

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>
#include <troupe/troupe.hpp>

#include "bench/programs/timing.hpp"

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using bench::seconds_for;
using troupe::DType;
using troupe::Item;
using troupe::Tensor;
namespace fs = std::filesystem;
namespace stages = troupe::stages;

constexpr std::int64_t window = 576;

double resident_megabytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize() / 1e6;
}

/// What `malloc` has given out. It is exact, but leaves out large tensors.
double heap_megabytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
}

stages::Infer detector(const fs::path& silero, std::size_t batch_size) {
  return {.model = silero,
          .constants = {{"sr", Tensor::scalar<std::int64_t>(16'000)}},
          .feedback = {{"stateN", "state"}},
          .batching = {.max_size = batch_size, .axes = {{"state", 1}, {"stateN", 1}}}};
}

/// `chunks` has a row of them for each stream. They all run at once, or each `alone` and unbatched.
void run_streams(const fs::path& silero, const Tensor& chunks, int threads, const fs::path& output,
                 bool alone) {
  const std::int64_t count = chunks.shape()[0];
  const std::int64_t length = chunks.shape()[1];
  const troupe::Runtime runtime({.threads = threads});
  const troupe::Pipeline pipeline(runtime, {{"detect", detector(silero, alone ? 1 : 128)}});
  Tensor scores = Tensor::zeros(DType::float32, {count, length});
  const std::span<float> places = scores.edit<float>();

  const auto run = [&](std::int64_t first, std::int64_t last, std::int64_t steps) {
    std::vector<troupe::PipelineStream> streams;
    for (std::int64_t key = first; key < last; ++key) {
      const auto note = [row = places.subspan(key * length)](const troupe::Delivery& delivery) {
        row[delivery.sequence] = delivery.result.outputs()["output"].item<float>();
      };
      streams.push_back(pipeline.open(std::to_string(key), {.on_result = note}));
    }
    for (std::int64_t step = 0; step < steps; ++step) {
      for (std::int64_t key = first; key < last; ++key) {
        const auto samples = chunks.values<float>().subspan((key * length + step) * window, window);
        streams[key - first].push({{"input", Tensor::of<float>({1, window}, samples)}});
      }
    }
    for (const troupe::PipelineStream& stream : streams) stream.close();
    for (const troupe::PipelineStream& stream : streams) stream.wait();
  };
  if (alone) {
    for (std::int64_t key = 0; key < count; ++key) run(key, key + 1, length);
  } else {
    run(0, count, length / 10);
    fmt::println("{}",
                 static_cast<double>(count * length) / seconds_for([&] { run(0, count, length); }));
  }
  troupe::write_npy(output, scores);
}

using Sentence = std::vector<std::int64_t>;

/// Padded to the longest.
Item minilm_inputs(std::span<const Sentence> sentences) {
  const std::size_t longest = std::ranges::max(sentences, {}, &Sentence::size).size();
  const troupe::Shape shape{std::ssize(sentences), static_cast<std::int64_t>(longest)};
  Tensor tokens = Tensor::zeros(DType::int64, shape);
  for (std::size_t row = 0; row < sentences.size(); ++row) {
    std::ranges::copy(sentences[row], tokens.edit<std::int64_t>().subspan(row * longest).begin());
  }
  return {{"input_ids", tokens},
          {"attention_mask", tokens.cast(DType::boolean).cast(DType::int64)},
          {"token_type_ids", Tensor::zeros(DType::int64, shape)}};
}

/// Has `callers` threads call `work` for each number below `count`.
void share_out(std::size_t count, int callers, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> threads;
  std::generate_n(std::back_inserter(threads), callers, [&] {
    return std::jthread([&] {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    });
  });
}

void measure_callers(const fs::path& minilm) {
  constexpr std::size_t batch_size = 32;
  std::vector<Sentence> sentences(1024);
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same ones each time.
  for (Sentence& sentence : sentences) {
    std::generate_n(std::back_inserter(sentence), 8 + random() % 33,
                    [&] { return 1000 + random() % 20'000; });
  }
  std::vector<Sentence> sorted = sentences;
  std::ranges::sort(sorted, {}, &Sentence::size);

  const troupe::Runtime runtime;
  const troupe::Model model = runtime.load(minilm);
  const troupe::Batching batching{
      .max_size = batch_size,
      .padding = {{"input_ids"}, {"attention_mask"}, {"token_type_ids"}, {"last_hidden_state"}},
      .buckets = {8, 16, 24, 32, 48}};
  const troupe::Pipeline pipeline(runtime,
                                  {{"embed", stages::Infer{.model = model, .batching = batching}}});
  const auto by_hand = [&](std::span<const Sentence> all, std::size_t size, int callers) {
    share_out(all.size() / size, callers, [&](std::size_t batch) {
      model.run(minilm_inputs(all.subspan(batch * size, size)));
    });
  };
  const std::vector<std::pair<std::string, std::function<void()>>> ways{
      {"64 callers, through a pipeline",
       [&] {
         share_out(sentences.size(), 64, [&](std::size_t index) {
           pipeline.submit(minilm_inputs({&sentences[index], 1})).wait();
         });
       }},
      {"By hand in batches of 32, as they come",
       [&] { by_hand(sentences, batch_size, runtime.threads()); }},
      {"By hand in batches of 32, sorted by length",
       [&] { by_hand(sorted, batch_size, runtime.threads()); }},
      {"The same, one batch at a time", [&] { by_hand(sorted, batch_size, 1); }},
      {"64 callers, with no batching", [&] { by_hand(sentences, 1, 64); }},
  };

  std::vector<std::function<double()>> timings;
  for (const auto& way : ways) timings.emplace_back([&way] { return seconds_for(way.second); });
  fmt::println(
      "| MiniLM on {} threads | Sentences a second | The pipeline's ratio |\n|---|---|---|",
      runtime.threads());
  for (auto way = ways.begin(); const auto [seconds, ratio] : bench::take_turns(5, timings)) {
    fmt::println("| {} | {:.0f} | {:.2f} |", way++->first,
                 static_cast<double>(sentences.size()) / seconds, ratio);
  }
}

/// Returns whether every item was accounted for.
bool measure_overload(std::string_view title, troupe::Overload policy) {
  constexpr int count = 50;
  constexpr auto cost = 2ms;
  const stages::Map work{[&](const Item& /*item*/) {
    for (const auto end = Clock::now() + cost; Clock::now() < end;) {
    }
    return Item();
  }};
  const troupe::Runtime runtime({.threads = 1});
  const troupe::Pipeline pipeline(runtime, {{"work", work, {}, {.overload = policy}}});
  std::vector<std::uint64_t> results(count);
  std::atomic<std::uint64_t> reported = 0;
  std::vector<troupe::PipelineStream> streams;
  for (std::uint64_t& own : results) {
    const auto note = [&](const troupe::Delivery& delivery) {
      delivery.result.ok() ? ++own : ++reported;
    };
    streams.push_back(pipeline.open(std::to_string(streams.size()), {.on_result = note}));
  }

  // Every other item is for the first stream, and the others share the rest.
  const std::vector<std::uint8_t> frame(64 << 10, 1);
  std::uint64_t pushed = 0;
  std::vector<double> peaks;
  const Clock::time_point start = Clock::now();
  for (const auto period : {5s, 10s, 15s, 20s}) {
    for (peaks.push_back(0); Clock::now() < start + period; ++pushed) {
      std::this_thread::sleep_until(start + pushed * std::chrono::nanoseconds(cost) / 10);
      streams[pushed % 2 == 0 ? 0 : 1 + pushed / 2 % (count - 1)].push(
          {{"frame", Tensor::of<std::uint8_t>({std::ssize(frame)}, frame)}});
      if (pushed % 16 == 0) peaks.back() = std::max(peaks.back(), resident_megabytes());
    }
  }
  pipeline.close_and_wait();
  const std::uint64_t total = std::reduce(results.begin(), results.end());
  fmt::println("| {} | {} | {} | {} | {} to {} | {:.1f} | {:.1f} | {:.1f} | {:.1f} |", title,
               pushed, total, reported.load(), std::ranges::min(results), std::ranges::max(results),
               peaks[0], peaks[1], peaks[2], peaks[3]);
  return pushed == total + reported && pipeline.counters().front().dropped == reported;
}

bool measure_overloads() {
  fmt::println(
      "| Policy | Pushed | Results | Reported | Results of a stream | MB by 5 s | 10 s | 15 s | 20 "
      "s |");
  fmt::println("|---|---|---|---|---|---|---|---|---|");
  using enum troupe::Overload;
  const std::array verdicts{measure_overload("block", block), measure_overload("refuse", refuse),
                            measure_overload("drop_oldest", drop_oldest),
                            measure_overload("keep_latest", keep_latest)};
  return std::ranges::all_of(verdicts, std::identity());
}

/// Returns whether every request was answered.
bool measure_swaps(const fs::path& silero) {
  const troupe::Runtime runtime;
  const troupe::Pipeline pipeline(runtime, {{"detect", detector(silero, 16)}});
  std::atomic<std::uint64_t> sent = 0;
  std::atomic<std::uint64_t> answered = 0;
  const auto call = [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++sent) {
      const troupe::Pending reply =
          pipeline.submit({{"input", Tensor::zeros(DType::float32, {1, window})}});
      if (reply.wait_for(1min)) {
        reply.then([&](const troupe::Result& result) { answered += result.ok() ? 1 : 0; });
      }
    }
  };
  fmt::println("| Swaps | Requests | Answered | Resident MB | Heap MB |\n|---|---|---|---|---|");
  for (int swaps = 0; swaps < 500;) {
    {
      std::vector<std::jthread> callers;
      std::generate_n(std::back_inserter(callers), 16, [&] { return std::jthread(call); });
      for (const int end = swaps + 100; swaps < end; ++swaps) pipeline.swap_model("detect", silero);
    }
    // By then the runtime has given back the buffers that it kept for reuse.
    std::this_thread::sleep_for(11s);
    malloc_trim(0);
    fmt::println("| {} | {} | {} | {:.1f} | {:.2f} |", swaps, sent.load(), answered.load(),
                 resident_megabytes(), heap_megabytes());
  }
  return sent == answered;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string& mode = words.at(0);
  if (mode == "overload") return measure_overloads() ? 0 : 1;
  if (mode == "swaps") return measure_swaps(words.at(1)) ? 0 : 1;
  if (mode == "callers") {
    measure_callers(words.at(1));
  } else {
    run_streams(words.at(1), troupe::read_npy(words.at(2)), std::stoi(words.at(3)), words.at(4),
                mode == "alone");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
