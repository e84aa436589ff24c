#include <fmt/format.h>

#include <array>
#include <csignal>
#include <iostream>

#include "cli/flags.hpp"
#include "cli/inputs.hpp"
#include "troupe/catalog.hpp"
#include "troupe/custom.hpp"
#include "troupe/log.hpp"
#include "troupe/version.hpp"

namespace troupe::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

constexpr std::array<std::pair<const char*, const char*>, 12> examples{{
    {"run", "model.onnx --input images=cat.npy --output-dir out"},
    {"bench", "model.onnx --shape images=1x3x224x224 --threads 2"},
    {"generate", "smollm2 --prompt 'Why is the sky blue?'"},
    {"serve", "resnet=resnet.onnx chat=smollm2 --listen 127.0.0.1:8000"},
    {"verify", "cases/test_relu cases/test_add"},
    {"inspect", "model.onnx --dot | dot -Tsvg > actors.svg"},
    {"convert", "resnet-symbol.json resnet.onnx"},
    {"ops", "Conv"},
    {"tokenize", "tokenizer.json < text.txt"},
    {"worker", "--listen 0.0.0.0:7400 --tls certs"},
    {"status", "--workers a:7400,b:7400 --tls certs"},
    {"certs", "certs"},
}};

void add_worker_flags(CLI::App& command, Settings& settings, WorkerArguments& arguments) {
  command.add_option("--listen", arguments.address, "Where to listen; port 0 picks one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  add_runtime_flags(command, settings.runtime);
  add_size(command, "--weight-limit", arguments.options.weight_limit,
           "The weights that it may hold, such as 8GiB (default: half of the memory)");
  add_size(command, "--cache-limit", arguments.options.cache_limit,
           "The weights that it keeps for next time (default: 1GiB)");
  command
      .add_option("--drain-timeout", arguments.drain_seconds,
                  "How long SIGTERM lets requests finish")
      ->type_name("SECONDS")
      ->check(CLI::Validator(CLI::NonNegativeNumber).description(""))
      ->capture_default_str();
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code unknown;
  return is_directory(path, unknown);
}

void add_bench_flags(CLI::App& command, BenchArguments& given) {
  const auto add_count = [&](const char* flag, auto& count, int most, const char* description) {
    command.add_option(flag, count, description)->type_name("N")->check(up_to(most));
  };
  add_count("--runs", given.runs, 100'000'000,
            "Requests to time (default: 100), or for a folder, rounds (3)");
  add_count("--in-flight", given.in_flight, 100'000, "Requests at once (default: 1)");
  add_count("--users", given.users, 10'000, "For a folder: requests at once (default: 1)");
  add_count("--prompt-tokens", given.prompt_tokens, 1 << 24,
            "For a folder: in each prompt (default: 128)");
  add_count("--new-tokens", given.new_tokens, 1 << 24,
            "For a folder: in each reply (default: 128)");
  command.add_flag("--resident", given.resident, "Keep inputs and outputs on the device");
  command.add_flag("--profile", given.profile,
                   "Also show each operator's time, and the slowest nodes");
  command.add_flag("--json", given.json, "Print one JSON object");
  command.parse_complete_callback([&command, &given] {
    const auto refuse = [&](std::initializer_list<const char*> flags, const char* reason) {
      for (const char* const flag : flags) {
        if (command.count(flag) > 0) throw CLI::ValidationError(flag, reason);
      }
    };
    if (is_folder(given.model)) {
      refuse({"--in-flight", "--resident", "--input", "--shape", "--dim", "--output", "--params",
              "--external-data", "--map-weights"},
             "it is for a model's file, and not for a folder");
    } else {
      refuse({"--users", "--prompt-tokens", "--new-tokens"}, "it needs a language model's folder");
    }
  });
}

void add_generate_flags(CLI::App& command, GenerateArguments& given) {
  GenerateOptions& options = given.options;
  const auto add_number = [&](const char* flag, auto& number, double least, double most,
                              const char* description) {
    command.add_option(flag, number, description)
        ->type_name("N")
        ->check(CLI::Range(least, most).description(""));
  };
  command.add_option("FOLDER", given.folder, "An exported model, with its tokeniser")->required();
  command.add_option("--prompt", given.prompt, "Answer this, and not each line of standard input");
  CLI::Option* const raw =
      command.add_flag("--raw", given.raw, "Continue the prompt, with no chat template");
  command.add_option("--system", given.system, "The system message")->excludes(raw);
  add_number("--max-tokens", options.max_tokens, 1, 1e9,
             "The longest reply (default: the context)");
  add_number("--temperature", options.temperature, 0, 1000, "0 is greedy (default: the model's)");
  add_number("--top-k", options.top_k, 0, 1e9, "Sample among so many of the likeliest tokens");
  add_number("--top-p", options.top_p, 0, 1, "Sample among the likeliest that add up to this");
  add_number("--min-p", options.min_p, 0, 1, "Leave out those below this share of the likeliest");
  add_number("--repetition-penalty", options.repetition_penalty, 0.001, 1000,
             "Above 1, repeat less");
  command.add_option("--seed", options.seed, "Sample the same way each time")->type_name("N");
  command.add_option("--stop", options.stop, "End the reply before this text")
      ->allow_extra_args(false);
  CLI::Option* const json =
      command.add_flag("--json", given.json, "Print one JSON object for each reply");
  command
      .add_flag_callback(
          "--log-probabilities", [&options] { options.log_probabilities = 0; },
          "Add each token's to it")
      ->needs(json);
}

void add_certs_command(CLI::App& app, CertsArguments& given) {
  CLI::App& command = *app.add_subcommand("certs", "Make a folder for --tls")->callback([&given] {
    make_certificates(given.folder, {given.authority, std::chrono::days(given.days)});
  });
  command.add_option("DIR", given.folder, "Where to write a certificate and its key")->required();
  command
      .add_option("--authority", given.authority,
                  "Have this folder's authority sign, and not a new one")
      ->type_name("DIR");
  command.add_option("--days", given.days, "How long the certificate lasts")
      ->type_name("N")
      ->check(up_to(36'500))
      ->capture_default_str();
}

int execute(int argc, char** argv) {
  CLI::App app("Runs tensor graphs as actors.", "troupe");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* given, const CLI::Error& error) {
    if (!given->get_subcommands().empty()) return CLI::FailureMessage::simple(given, error);
    const std::vector<std::string> words = given->remaining();
    if (words.empty() || words[0].starts_with('-')) return CLI::FailureMessage::help(given, error);
    std::vector<std::string> commands;
    for (const auto& [name, example] : examples) commands.emplace_back(name);
    return fmt::format("error: there is no command {:?}{}\nRun with --help for a list.\n", words[0],
                       suggest_name(words[0], commands));
  });
  Settings settings;
  int status = 0;
  std::vector<std::filesystem::path> plugins;
  // This runs before any command does.
  app.parse_complete_callback([&plugins] {
    for (const std::filesystem::path& plugin : plugins) load_plugin(plugin);
  });
  const auto add_command = [&](const char* name, const char* description,
                               const std::function<void()>& action) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, description)->callback(action);
    command.add_option("--plugin", plugins, "A library of custom operators")
        ->type_name("LIB")
        ->group(runtime_group)
        ->allow_extra_args(false);
    return command;
  };
  const auto add_model_command = [&](const char* name, const char* description,
                                     const std::function<void()>& action) -> CLI::App& {
    CLI::App& command = add_command(name, description, action);
    add_model_flags(command, settings);
    return command;
  };
  const auto add_model = [&](CLI::App& command, std::filesystem::path& model) {
    command.add_option("MODEL", model, "An ONNX file, an MXNet symbol, or a saved graph")
        ->required()
        ->transform([](const std::string& path) { return path == "-" ? "/dev/stdin" : path; });
    command
        .add_option("--external-data", settings.load.external_data,
                    "The folder with the weights of a model that comes from a pipe")
        ->type_name("DIR");
    command.add_option("--params", settings.load.params, "The weights of an MXNet symbol")
        ->type_name("FILE");
    command.add_flag("--map-weights", settings.load.map_weights,
                     "Map external data, which nothing may then write to");
    command.add_option("--output", settings.outputs, "Cut the model at the value of this name")
        ->type_name("NAME")
        ->allow_extra_args(false);
  };

  const auto add_inputs = [](CLI::App& command, Assignments& inputs) {
    command
        .add_option(
            "--input", inputs,
            "From .npy, .npz, safetensors, .pb, .json or .txt; with no NAME, all of the file")
        ->type_name("[NAME=]FILE")
        ->allow_extra_args(false);
  };

  RunArguments run_arguments;
  CLI::App& run_command =
      add_model_command("run", "Run a model once", [&] { run(settings, run_arguments); });
  add_model(run_command, run_arguments.model);
  add_inputs(run_command, run_arguments.inputs);
  run_command.add_option("--output-dir", run_arguments.output_dir, "Write DIR/output_<index>.npy")
      ->type_name("DIR");
  run_command.add_option("--save", run_arguments.save, "Write the outputs under their names")
      ->type_name("FILE.npz");
  run_command.add_flag("--check-finite", run_arguments.check_finite,
                       "Fail at the first node that gives NaN or an infinity");
  add_trace(run_command, settings);

  BenchArguments bench_arguments;
  CLI::App& bench_command =
      add_model_command("bench", "Time a model, or a language model's folder", [&] {
        (is_folder(bench_arguments.model) ? bench_generator : bench)(settings, bench_arguments);
      });
  add_model(bench_command, bench_arguments.model);
  add_inputs(bench_command, bench_arguments.inputs);
  add_input_sizes(bench_command, bench_arguments.sizes);
  add_bench_flags(bench_command, bench_arguments);
  add_trace(bench_command, settings);

  GenerateArguments generate_arguments;
  CLI::App& generate_command =
      add_model_command("generate", "Chat with a language model, or have it answer once",
                        [&] { generate(settings, generate_arguments); });
  add_generate_flags(generate_command, generate_arguments);
  add_inputs(generate_command, generate_arguments.inputs);
  add_trace(generate_command, settings);

  ServeArguments serve_arguments;
  add_serve_flags(
      add_model_command("serve", "Serve models over HTTP, to Triton's and OpenAI's clients",
                        [&] { serve(settings, serve_arguments); }),
      serve_arguments);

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
  add_inputs(inspect_command, inspect_arguments.inputs);
  add_input_sizes(inspect_command, inspect_arguments.sizes);
  inspect_command.add_flag("--dot", inspect_arguments.dot, "Draw the actors for Graphviz");

  std::filesystem::path source;
  std::filesystem::path target;
  CLI::App& convert_command = add_command("convert", "Write a model in another format",
                                          [&] { read_graph(source, settings).save(target); });
  add_model(convert_command, source);
  convert_command
      .add_option("OUT", target, "Standard ONNX if it ends in .onnx, or else Troupe's own")
      ->required();

  OpsArguments ops_arguments;
  CLI::App& ops_command = add_command("ops", "List the operators, or describe one",
                                      [&] { list_operators(ops_arguments); });
  ops_command.add_option("NAME", ops_arguments.name, "The operator to describe");
  ops_command.add_flag("--markdown", ops_arguments.markdown, "Print a reference page");

  app.add_subcommand("tokenize", "Print the token ids of standard input")
      ->callback([&] { tokenize(source); })
      ->add_option("FILE", source, "A tokenizer.json, or a folder with one")
      ->required();

  WorkerArguments worker_arguments;
  add_worker_flags(add_command("worker", "Run graphs for other machines",
                               [&] { run_worker(settings, worker_arguments); }),
                   settings, worker_arguments);
  CLI::App& status_command =
      *app.add_subcommand("status", "Show the load, memory, models and links of workers")
           ->callback([&] { status = show_status(settings) ? 0 : exit_failure; });
  status_command.add_option("--workers", settings.compile.workers, "The workers to ask")
      ->type_name("HOST:PORT,...")
      ->delimiter(',')
      ->required();
  add_network_flags(status_command, settings.runtime.network);
  CertsArguments certs_arguments;
  add_certs_command(app, certs_arguments);

  for (const auto& [name, example] : examples) {
    app.get_subcommand(name)->footer(fmt::format("Example: troupe {} {}", name, example));
  }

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
    troupe::set_log_handler([](troupe::LogLevel level, std::string_view text) {
      if (level == troupe::LogLevel::warning) std::cerr << "warning: " + std::string(text) + '\n';
    });
    return troupe::cli::execute(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return troupe::cli::exit_failure;
  }
}
