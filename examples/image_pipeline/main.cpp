// Labels the pictures in a folder. One stage decodes files while the next classifies others, and a
// file that is corrupt fails only its own item.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <regex>

#include "examples/common/program.hpp"
#include "examples/common/resnet.hpp"
#include "examples/image_pipeline/image_file.hpp"

namespace {

namespace fs = std::filesystem;
namespace stages = troupe::stages;
using troupe::Tensor;

struct Options {
  fs::path folder;
  std::string model = "microsoft/resnet-50";
  std::string device = "cpu";
  int threads = 0;
  std::int64_t top = 3;
  fs::path trace;
};

troupe::Item decode(const troupe::Item& item) {
  return {{"pixels", examples::read_image(item["path"].item<std::string>())}};
}

std::vector<fs::path> pictures_in(const fs::path& folder) {
  // It leaves out hidden files, such as the "._NAME" that macOS puts beside each copy.
  const std::regex picture(R"([^.][^/]*\.(jpe?g|png))", std::regex::icase);
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() || entry.is_other()) continue;
    if (std::regex_match(entry.path().filename().string(), picture)) paths.push_back(entry);
  }
  if (paths.empty())
    throw std::runtime_error("there are no JPEG or PNG files in " + folder.string());
  std::ranges::sort(paths);
  return paths;
}

/// Returns whether every file could be labelled.
bool label_folder(const Options& options) {
  const std::vector<fs::path> paths = pictures_in(options.folder);
  const auto network = examples::ResNet::load(options.model, options.top);
  const troupe::Runtime runtime({.threads = options.threads});
  const stages::Infer classify{{network.graph, {.device = troupe::Device::parse(options.device)}}};
  // A decoded picture is large, so few may wait.
  const auto threads = static_cast<std::size_t>(runtime.threads());
  bool all_passed = true;
  const troupe::Pipeline pipeline(
      runtime,
      {
          {.name = "decode", .work = stages::Map{decode}, .concurrency = threads, .blocks = true},
          {.name = "classify", .work = classify, .channel = {.capacity = 2}},
      });
  const auto trace = std::make_shared<troupe::Trace>();
  if (!options.trace.empty()) runtime.attach(trace);

  const auto show = [&](const troupe::Delivery& delivery) {
    const fs::path& path = paths.at(delivery.sequence);
    const troupe::Result& result = delivery.result;
    if (!result.ok()) {
      const std::string_view why = result.error().what();
      std::cerr << fmt::format("error: {}: {}\n", path.string(), why.substr(0, why.find('\n')));
      all_passed = false;
      return;
    }
    std::string lines = path.filename().string() + '\n';
    const auto chances = result.outputs()["chances"].values<float>();
    for (std::size_t rank = 0;
         const auto label : result.outputs()["labels"].values<std::int64_t>()) {
      lines += fmt::format("  {:5.1f}%  {}\n", 100 * chances[rank++], network.labels.at(label));
    }
    std::cout << lines << std::flush;
  };
  const troupe::PipelineStream stream = pipeline.open("pictures", {.on_result = show});
  for (const fs::path& path : paths) stream.push({{"path", Tensor::scalar(path.string())}});
  pipeline.close_and_wait();
  if (!options.trace.empty()) trace->write(options.trace);
  return all_passed;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  CLI::App app("Prints the likeliest labels of the JPEG and PNG files in a folder.");
  app.option_defaults()->always_capture_default();
  app.add_option("FOLDER", options.folder, "The pictures")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--model", options.model, "A ResNet on Hugging Face, or a folder with one");
  app.add_option("--device", options.device, "Where to run: cpu, cuda or cuda:N");
  app.add_option("--threads", options.threads, "Compute threads, or 0 for all cores");
  app.add_option("--top", options.top, "Labels for each picture")->check(CLI::PositiveNumber);
  app.add_option("--trace", options.trace, "Write a timeline for Perfetto");
  return examples::run_program(app, argc, argv, [&] { return label_folder(options); });
}
