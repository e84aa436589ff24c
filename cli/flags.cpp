#include "cli/flags.hpp"

#include <cmath>
#include <map>

#include "cli/random_inputs.hpp"

namespace troupe::cli {
namespace {

constexpr const char* network_group = "OTHER MACHINES";

Device device_for(const std::string& flag, std::string_view text) try {
  return Device::parse(text);
} catch (const Error& error) {
  throw CLI::ValidationError(flag, error.what());
}

Pin parse_pin(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos) {
    throw CLI::ValidationError("--pin", "expected NODE=HOST:PORT[/DEVICE], but got " + text);
  }
  const std::string place = text.substr(equals + 1);
  const std::size_t slash = place.find('/');
  Pin pin{text.substr(0, equals), place.substr(0, slash)};
  if (slash != std::string::npos) pin.device = device_for("--pin", place.substr(slash + 1));
  return pin;
}

void add_cluster_flags(CLI::App& command, CompileOptions& options) {
  const Heading heading(command, network_group);
  CLI::Option* const workers =
      command.add_option("--workers", options.workers, "Split the model over these workers")
          ->type_name("HOST:PORT,...")
          ->delimiter(',')
          ->allow_extra_args(false);
  CLI::Option* const replicate =
      command.add_flag("--replicate", options.replicate, "Give each worker a whole copy instead")
          ->needs(workers);
  const auto set_pins = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) options.pins.push_back(parse_pin(text));
  };
  command
      .add_option_function<std::vector<std::string>>("--pin", set_pins, "Keep a node on one worker")
      ->type_name("NODE=HOST:PORT[/DEVICE]")
      ->allow_extra_args(false)
      ->needs(workers)
      ->excludes(replicate);
  command.add_option("--spread", options.spread, "Spread this loop over the workers")
      ->type_name("LOOP")
      ->allow_extra_args(false)
      ->needs(workers);
  command
      .add_flag("--replay-effects", options.replay_effects,
                "Run nodes with effects again if their worker is lost")
      ->needs(workers);
  command
      .add_flag("--use-all-workers", options.use_all_workers,
                "Give every worker a share, even where fewer would be faster")
      ->needs(workers)
      ->excludes(replicate);
  command
      .add_flag_callback(
          "--no-rebalance", [&options] { options.rebalance = false; },
          "Keep the split, whatever its timings show")
      ->needs(workers)
      ->excludes(replicate);
}

std::chrono::nanoseconds duration_for(const char* flag, double seconds) {
  if (std::isnan(seconds) || seconds <= 0 || seconds > 1e9) {
    throw CLI::ValidationError(flag, "expected 0 < SECONDS <= 1e9");
  }
  return duration_cast<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

CLI::Validator up_to(int most) { return CLI::Range(1, most).description(""); }

void add_seconds(CLI::App& command, const char* flag, std::chrono::nanoseconds& time,
                 const char* description) {
  const auto set = [flag, &time](double seconds) { time = duration_for(flag, seconds); };
  command.add_option_function<double>(flag, set, description)->type_name("SECONDS");
}

CLI::Option* add_size(CLI::App& command, const char* flag, std::size_t& bytes,
                      const char* description) {
  return command.add_option(flag, bytes, description)
      ->transform(CLI::AsSizeValue(true))
      ->option_text("SIZE");
}

void add_runtime_flags(CLI::App& command, RuntimeOptions& options) {
  const Heading running(command, runtime_group);
  command.add_option("--threads", options.threads, "Compute threads (default: all usable cores)")
      ->type_name("N")
      ->check(up_to(1024));
  add_size(command, "--memory-limit", options.memory_limit,
           "The tensors that requests may hold, such as 8GiB (default: all of the memory)");
  add_network_flags(command, options.network);
}

void add_network_flags(CLI::App& command, NetworkOptions& options) {
  const Heading networking(command, network_group);
  CLI::Option* const tls =
      command.add_option("--tls", options.tls, "Use mutual TLS, with a folder from `troupe certs`")
          ->type_name("DIR")
          ->check(
              [](const std::string& folder) { return folder.empty() ? "expected a folder" : ""; });
  command
      .add_flag("--insecure", options.insecure,
                "Allow other users, and addresses other than loopback, without TLS")
      ->excludes(tls);
  add_seconds(command, "--patience", options.patience,
              "How long a silent connection lasts (default: 3)");
}

void add_model_flags(CLI::App& command, Settings& settings) {
  add_runtime_flags(command, settings.runtime);
  const Heading heading(command, runtime_group);
  const auto set_device = [&settings](const std::string& text) {
    settings.compile.device = device_for("--device", text);
  };
  command.add_option_function<std::string>("--device", set_device, "Where to run (default: cpu)")
      ->type_name("cpu|cuda[:N]");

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
      ->type_name("f32|tf32|bf16|f16")
      ->check(CLI::IsMember(precisions).description(""));
  static const std::map<std::string, WeightFormat> formats{
      {"f16", WeightFormat::f16}, {"int8", WeightFormat::int8}, {"int4", WeightFormat::int4}};
  const auto set_weights = [&settings](const std::string& name) {
    settings.compile.weights = formats.at(name);
  };
  command
      .add_option_function<std::string>("--weights", set_weights,
                                        "Shrink float32 matrices as they load (default: no)")
      ->type_name("f16|int8|int4")
      ->check(CLI::IsMember(formats).description(""));
  command.add_flag_callback(
      "--no-optimize", [&settings] { settings.compile.optimize = false; },
      "Keep an actor per operator as written");

  command
      .add_option("--loop-window", settings.compile.loop_window,
                  "Iterations of a loop in flight at once (default: by the threads)")
      ->type_name("N")
      ->check(up_to(CompileOptions::max_loop_window));

  const auto set_timeout = [&settings](double seconds) {
    settings.request.deadline = duration_for("--timeout", seconds);
    settings.compile.sample_timeout = duration_for("--timeout", seconds);
  };
  command.add_option_function<double>("--timeout", set_timeout, "Fail a request that takes longer")
      ->type_name("SECONDS");
  add_cluster_flags(command, settings.compile);
}

void add_trace(CLI::App& command, Settings& settings) {
  command.add_option("--trace", settings.trace, "Write a timeline for Perfetto")->type_name("FILE");
}

void add_input_sizes(CLI::App& command, Sizes& sizes) {
  command
      .add_option("--shape", sizes.shapes,
                  "The size of an input that has no file, and so is random")
      ->type_name("NAME=1x128")
      ->check([](const std::string& text) {
        const std::size_t equals = text.rfind('=');
        return equals != std::string::npos && parse_shape(text.substr(equals + 1))
                   ? ""
                   : "expected NAME=1x128, but got " + text;
      });
  command.add_option("--dim", sizes.dims, "The size of a named dimension, in all random inputs")
      ->type_name("NAME=N")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        const std::size_t equals = text.rfind('=');
        const std::optional<Shape> size = parse_shape(text.substr(equals + 1));
        return equals != std::string::npos && size && size->rank() == 1
                   ? ""
                   : "expected NAME=N, but got " + text;
      });
}

}  // namespace troupe::cli
