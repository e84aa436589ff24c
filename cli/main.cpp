#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <iostream>
#include <map>

#include "cli/commands.hpp"
#include "troupe/custom.hpp"
#include "troupe/log.hpp"

namespace troupe::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

void add_settings(CLI::App& command, Settings& settings) {
  const auto set_device = [&settings](const std::string& text) {
    try {
      settings.compile.device = Device::parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError("--device", error.what());
    }
  };
  command.add_option_function<std::string>("--device", set_device, "Where to run (default: cpu)")
      ->type_name("cpu|cuda[:N]");
  command
      .add_option("--threads", settings.runtime.threads,
                  "Compute threads (default: all usable cores)")
      ->check(CLI::Range(1, 1024));

  static const std::map<std::string, Precision> precisions{{"f32", Precision::f32},
                                                           {"tf32", Precision::tf32},
                                                           {"bf16", Precision::bf16},
                                                           {"f16", Precision::f16}};
  const auto set_precision = [&settings](const std::string& name) {
    settings.compile.precision = precisions.at(name);
  };
  command
      .add_option_function<std::string>("--precision", set_precision,
                                        "Arithmetic of float32 models (default: f32)")
      ->check(CLI::IsMember(precisions));
  command.add_flag_callback(
      "--no-optimize", [&settings] { settings.compile.optimize = false; },
      "Keep an actor per operator as written");

  command
      .add_option("--loop-window", settings.compile.loop_window,
                  "Iterations of a loop in flight at once (default: by the threads)")
      ->check(CLI::Range(1, CompileOptions::widest_loop_window));

  const auto set_timeout = [&settings](double seconds) {
    if (std::isnan(seconds) || seconds <= 0 || seconds > 1e9)
      throw CLI::ValidationError("--timeout", "expected 0 < SECONDS <= 1e9");
    settings.request.deadline = std::chrono::duration_cast<std::chrono::nanoseconds>(
        std::chrono::duration<double>(seconds));
  };
  command.add_option_function<double>("--timeout", set_timeout, "Fail a request that takes longer")
      ->type_name("SECONDS");
}

void add_trace(CLI::App& command, Settings& settings) {
  command.add_option("--trace", settings.trace, "Write a timeline for Perfetto")->type_name("FILE");
}

void add_assignments(CLI::App& command, const std::string& flag, Assignments& values,
                     const std::string& form, const std::string& description) {
  command.add_option(flag, values, description)
      ->type_name(form)
      ->check([form](const std::string& value) {
        return value.find('=') == std::string::npos ? "expected " + form + ", but got " + value
                                                    : "";
      });
}

int execute(int argc, char** argv) {
  CLI::App app("Runs tensor graphs as actors.", "troupe");
  app.set_version_flag("--version", TROUPE_VERSION);
  app.require_subcommand(1);
  Settings settings;
  int status = 0;
  std::vector<std::filesystem::path> plugins;
  const auto add_command = [&](const char* name, const char* description,
                               const std::function<void()>& action) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, description)->callback([&plugins, action] {
      for (const std::filesystem::path& plugin : plugins) load_plugin(plugin);
      action();
    });
    command.add_option("--plugin", plugins, "A library of custom operators")
        ->type_name("LIB")
        ->allow_extra_args(false);
    return command;
  };
  const auto add_model_command = [&](const char* name, const char* description,
                                     const std::function<void()>& action) -> CLI::App& {
    CLI::App& command = add_command(name, description, action);
    add_settings(command, settings);
    return command;
  };
  const auto add_model = [](CLI::App& command, std::filesystem::path& model) {
    command.add_option("MODEL", model, "An ONNX file")->required();
  };

  RunArguments run_arguments;
  CLI::App& run_command =
      add_model_command("run", "Run a model once", [&] { run(settings, run_arguments); });
  add_model(run_command, run_arguments.model);
  add_assignments(run_command, "--input", run_arguments.inputs, "NAME=FILE",
                  "An input, as .npy or .pb");
  run_command.add_option("--output-dir", run_arguments.output_dir, "Write DIR/output_<index>.npy")
      ->type_name("DIR");
  run_command.add_flag("--check-finite", run_arguments.check_finite,
                       "Fail at the first node that gives NaN or an infinity");
  add_trace(run_command, settings);

  BenchArguments bench_arguments;
  CLI::App& bench_command =
      add_model_command("bench", "Time a model", [&] { bench(settings, bench_arguments); });
  add_model(bench_command, bench_arguments.model);
  add_assignments(bench_command, "--input", bench_arguments.inputs, "NAME=FILE",
                  "An input, as .npy or .pb");
  add_assignments(bench_command, "--shape", bench_arguments.shapes, "NAME=1x128",
                  "The size of a random input");
  bench_command.add_option("--runs", bench_arguments.runs, "Requests to time")
      ->check(CLI::Range(1, 100'000'000))
      ->capture_default_str();
  bench_command.add_option("--in-flight", bench_arguments.in_flight, "Requests at once")
      ->check(CLI::Range(1, 100'000))
      ->capture_default_str();
  bench_command.add_flag("--resident", bench_arguments.resident,
                         "Keep inputs and outputs on the device");
  bench_command.add_flag("--profile", bench_arguments.profile,
                         "Also show each operator's time, and the time spent waiting");
  add_trace(bench_command, settings);
  bench_command.add_flag("--json", bench_arguments.json, "Print one JSON object");

  std::vector<std::filesystem::path> folders;
  CLI::App& verify_command =
      add_model_command("verify", "Check models against folders in ONNX's test layout",
                        [&] { status = verify(settings, folders) ? 0 : exit_failure; });
  verify_command.add_option("DIR", folders, "A folder with model.onnx and test_data_set_*")
      ->required();
  add_trace(verify_command, settings);

  InspectArguments inspect_arguments;
  CLI::App& inspect_command = add_model_command("inspect", "Describe a model and its actors",
                                                [&] { inspect(settings, inspect_arguments); });
  add_model(inspect_command, inspect_arguments.model);
  inspect_command.add_flag("--dot", inspect_arguments.dot, "Draw the actors for Graphviz");

  OpsArguments ops_arguments;
  CLI::App& ops_command = add_command("ops", "List the operators, or describe one",
                                      [&] { list_operators(ops_arguments); });
  ops_command.add_option("NAME", ops_arguments.name, "The operator to describe");
  ops_command.add_flag("--markdown", ops_arguments.markdown, "Print a reference page");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_usage;
  }
  return status;
}

}  // namespace
}  // namespace troupe::cli

int main(int argc, char** argv) {
  // A closed pipe or a file size limit then shows as a failed write, rather than as a signal.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    troupe::set_warning_handler(
        [](std::string_view text) { std::cerr << "warning: " + std::string(text) + '\n'; });
    return troupe::cli::execute(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return troupe::cli::exit_failure;
  }
}
