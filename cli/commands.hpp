#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "serving/server.hpp"
#include "troupe/generator.hpp"
#include "troupe/worker.hpp"

namespace troupe::cli {

/// The flags that every command takes.
struct Settings {
  LoadOptions load;
  /// Where to cut the model, if anywhere.
  std::vector<std::string> outputs;
  RuntimeOptions runtime;
  CompileOptions compile;
  RequestOptions request;
  std::optional<std::filesystem::path> trace;
};

/// A flag's value of the form NAME=TEXT.
using Assignments = std::vector<std::string>;

/// How large to make the inputs that have no file.
struct Sizes {
  /// NAME=1x128 for an input, and NAME=N for a dimension.
  Assignments shapes;
  Assignments dims;
};

struct RunArguments {
  std::filesystem::path model;
  Assignments inputs;
  std::optional<std::filesystem::path> output_dir;
  std::optional<std::filesystem::path> save;
  bool check_finite = false;
};

struct BenchArguments {
  std::filesystem::path model;
  Assignments inputs;
  Sizes sizes;
  std::optional<std::size_t> runs;
  std::size_t in_flight = 1;
  bool resident = false;
  bool profile = false;
  bool json = false;
  /// For a language model's folder.
  std::size_t users = 1;
  std::size_t prompt_tokens = 128;
  std::size_t new_tokens = 128;
};

struct GenerateArguments {
  std::filesystem::path folder;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  /// For an encoder.
  Assignments inputs;
  GenerateOptions options;
  bool raw = false;
  bool json = false;
};

struct InspectArguments {
  std::filesystem::path model;
  Assignments inputs;
  Sizes sizes;
  bool dot = false;
};

struct OpsArguments {
  std::optional<std::string> name;
  bool markdown = false;
};

struct WorkerArguments {
  std::string address = "127.0.0.1:7400";
  WorkerOptions options;
  double drain_seconds = 30;
};

struct ServeArguments {
  serving::ServerOptions options;
  std::optional<std::filesystem::path> key_file;
};

struct CertsArguments {
  std::filesystem::path folder;
  std::filesystem::path authority;
  int days = 365;
};

// Each prints its results, and throws if it fails.
void run(const Settings& settings, const RunArguments& arguments);
void bench(const Settings& settings, const BenchArguments& arguments);
void bench_generator(const Settings& settings, const BenchArguments& arguments);
/// Without a prompt, it reads one from each line of standard input.
void generate(const Settings& settings, const GenerateArguments& arguments);
void inspect(const Settings& settings, const InspectArguments& arguments);
/// Reads standard input.
void tokenize(const std::filesystem::path& tokenizer);
void list_operators(const OpsArguments& arguments);
/// Each returns after SIGTERM or SIGINT, once it has drained or has had another.
void serve(const Settings& settings, const ServeArguments& arguments);
void run_worker(const Settings& settings, const WorkerArguments& arguments);
/// Says whether every worker answered.
bool show_status(const Settings& settings);
/// Returns whether every folder passed.
bool verify(const Settings& settings, const std::vector<std::filesystem::path>& folders);

}  // namespace troupe::cli
