// Labels the pictures in a folder. Decoding is a custom operator of the graph, so one file is read
// while another is classified, and a file that is corrupt fails only its own request.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <iostream>
#include <regex>

#include "examples/common/hub.hpp"
#include "examples/common/program.hpp"
#include "examples/image_pipeline/image_file.hpp"
#include "examples/image_pipeline/resnet.hpp"

namespace {

namespace fs = std::filesystem;
namespace ops = troupe::ops;
using troupe::DType;
using troupe::Symbol;
using troupe::Tensor;

struct Options {
  fs::path folder;
  std::string model = "microsoft/resnet-50";
  std::string device = "cpu";
  int threads = 0;
  std::int64_t top = 3;
  fs::path trace;
};

/// From the path of a file to its pixels, of which there is no knowing how many until it has run.
troupe::CustomProperties image_decoder() {
  return {
      .arguments = {"path"},
      .outputs = {"pixels"},
      .infer_dtypes = [](troupe::InferredDTypes& dtypes) { dtypes.outputs.set(0, DType::uint8); },
      .infer_shapes =
          [](troupe::InferredShapes& shapes) {
            shapes.outputs.set(0, {troupe::dynamic, troupe::dynamic, 3});
          },
      .forward =
          [](troupe::ForwardCall& call) {
            call.output().assign(examples::read_image(call.argument().item<std::string>()));
          },
      .blocks = true,
  };
}

/// The middle of a picture, as the network saw them in training.
Symbol prepared(troupe::Graph& graph, Symbol pixels) {
  const auto list = [&](std::initializer_list<std::int64_t> values) {
    return graph.constant(Tensor::of<std::int64_t>({std::ssize(values)}, values));
  };
  const auto per_colour = [&](float red, float green, float blue) {
    return graph.constant(Tensor::of<float>({3, 1, 1}, {255 * red, 255 * green, 255 * blue}));
  };
  // A square with seven eighths of the shorter side.
  const Symbol size = graph.add(ops::Shape{.end = 2}, pixels);
  const Symbol shorter = graph.add(ops::ReduceMin{}, size);
  const Symbol side = shorter - shorter / 8;
  const Symbol corner = (size - side) / 2;
  Symbol x = graph.add(ops::Slice{}, pixels, corner, corner + side);

  x = graph.add(ops::Unsqueeze{}, graph.add(ops::Transpose{{2, 0, 1}}, x), list({0}));
  const ops::Resize bicubic{
      .mode = ops::Resize::Mode::cubic, .antialias = true, .cubic_coeff_a = -0.5F};
  x = graph.add(bicubic, graph.add(ops::Cast{DType::float32}, x), Symbol(), Symbol(),
                list({1, 3, 224, 224}));
  return (x - per_colour(0.485F, 0.456F, 0.406F)) / per_colour(0.229F, 0.224F, 0.225F);
}

/// From a "path" to the "chances" and the "labels" that are likeliest.
troupe::Graph labeller(const troupe::Graph& network, std::int64_t top) {
  troupe::Graph graph;
  const Symbol path = graph.input("path", DType::string, {});
  const Symbol pixels = troupe::Operator("DecodeImage")(path).add_to(graph, "decode")[0];
  const Symbol scores = graph.call(network, {prepared(graph, pixels)})[0];
  const troupe::Symbols best = troupe::Operator("TopK")(graph.add(ops::Softmax{}, scores),
                                                        Tensor::of<std::int64_t>({1}, {top}))
                                   .outputs(2)
                                   .add_to(graph);
  graph.output("chances", best[0]);
  graph.output("labels", best[1]);
  return graph;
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
  const auto network =
      examples::ResNet::load(examples::model_file(options.model, "config.json"),
                             examples::model_file(options.model, "model.safetensors"));
  troupe::register_operator("DecodeImage", image_decoder());
  const troupe::Runtime runtime({.threads = options.threads});
  const troupe::Model model =
      runtime.compile(labeller(network.graph, std::min(options.top, std::ssize(network.labels))),
                      {.device = troupe::Device::parse(options.device)});
  const auto trace = std::make_shared<troupe::Trace>();
  if (!options.trace.empty()) runtime.attach(trace);

  std::atomic<bool> all_passed = true;
  const auto show = [&](const fs::path& path, const troupe::Result& result) {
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
  const troupe::Stream stream =
      model.stream({.max_in_flight = 2 * static_cast<std::size_t>(runtime.threads())});
  for (const fs::path& path : paths) {
    stream.push({{"path", Tensor::scalar(path.string())}}).then(std::bind_front(show, path));
  }
  stream.drain();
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
