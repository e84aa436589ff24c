#include "cli/flags.hpp"
#include "cli/random_inputs.hpp"

namespace troupe::cli {
namespace {

using Assign = std::function<void(const std::string& name, const std::string& value)>;

/// Adds a flag that may be repeated, and whose values are two texts around an equals sign.
CLI::Option* add_assignments(CLI::App& command, const char* flag, const char* form,
                             const Assign& assign, const char* description) {
  const auto split = [=](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::size_t equals = text.find('=');
      if (equals == 0 || equals >= text.size() - 1) {
        throw CLI::ValidationError(flag, std::string("expected ") + form + ", but got " + text);
      }
      assign(text.substr(0, equals), text.substr(equals + 1));
    }
  };
  return command.add_option_function<std::vector<std::string>>(flag, split, description)
      ->type_name(form);
}

void add_access_flags(CLI::App& command, ServeArguments& given) {
  const Heading heading(command, "ACCESS");
  serving::ServerOptions& options = given.options;
  command.add_option("--listen", options.http.address, "Where to listen; port 0 picks one")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  CLI::Option* const file = command
                                .add_option("--api-key-file", given.key_file,
                                            "The keys that clients may use, one on each line")
                                ->type_name("FILE");
  CLI::Option* const key = command
                               .add_option("--api-key", options.http.api_keys,
                                           "One more key, which other users can see in `ps`")
                               ->type_name("KEY")
                               ->envname("TROUPE_API_KEY")
                               ->allow_extra_args(false);
  command
      .add_flag("--no-api-key", options.http.is_open_to_all,
                "Let anyone in, at an address other than loopback")
      ->excludes(file, key);
  CLI::Option* const tls = command
                               .add_option("--http-tls", options.http.certificate,
                                           "Serve HTTPS with this certificate chain")
                               ->type_name("FILE.pem")
                               ->check(CLI::Validator(CLI::ExistingFile).description(""));
  command
      .add_option("--http-tls-key", options.http.private_key,
                  "Its private key (default: in the same file)")
      ->type_name("FILE.pem")
      ->needs(tls);
}

void add_limit_flags(CLI::App& command, serving::ServerOptions& options) {
  const Heading heading(command, "LIMITS");
  const auto add_count = [&](const char* flag, std::size_t& count, const char* description) {
    command.add_option(flag, count, description)
        ->type_name("N")
        ->check(up_to(65'536))
        ->capture_default_str();
  };
  add_count("--max-requests", options.model.max_requests, "Unanswered requests of one model");
  add_count("--max-sequences", options.model.max_sequences, "Open sequences of one model");
  add_count("--max-connections", options.http.max_connections, "Open connections");
  add_size(command, "--max-body", options.http.max_body, "A request's body (default: 64MiB)")
      ->check(up_to(std::numeric_limits<int>::max()));
  add_seconds(command, "--idle-timeout", options.http.idle_timeout,
              "How long a silent client stays connected (default: 60)");
  add_seconds(command, "--sequence-timeout", options.model.sequence_timeout,
              "How long an idle sequence stays open (default: 60)");
}

}  // namespace

void add_serve_flags(CLI::App& command, ServeArguments& given) {
  serving::ServerOptions& options = given.options;
  const auto add_model = [&options](const std::string& name, const std::string& path) {
    if (!options.models.emplace(name, path).second)
      throw CLI::ValidationError("two models are named " + name);
  };
  add_assignments(command, "MODEL", "NAME=PATH", add_model,
                  "A model's file, or a generator's or an embedder's folder")
      ->required();

  const auto add_feedback = [&options](const std::string& output, const std::string& input) {
    options.model.feedback.push_back({output, input});
  };
  CLI::Option* const feedback = add_assignments(command, "--feedback", "OUTPUT=INPUT", add_feedback,
                                                "A state that each sequence keeps")
                                    ->allow_extra_args(false);
  const auto add_shape = [&options](const std::string& input, const std::string& sizes) {
    const std::optional<Shape> shape = parse_shape(sizes);
    if (!shape)
      throw CLI::ValidationError("--state-shape",
                                 "expected sizes such as 2x1x128, but got " + sizes);
    if (std::ranges::count(options.model.feedback, input, &Feedback::input) == 0) {
      throw CLI::ValidationError("--state-shape", "no --feedback goes to " + input);
    }
    options.model.state_shapes[input] = *shape;
  };
  add_assignments(command, "--state-shape", "INPUT=2x1x128", add_shape,
                  "The size of the zeros that such a state starts as")
      ->allow_extra_args(false)
      ->needs(feedback);

  using serving::Pooling;
  static const std::map<std::string, Pooling> poolings{
      {"mean", Pooling::mean}, {"cls", Pooling::first}, {"last", Pooling::last}};
  command
      .add_option_function<std::string>(
          "--pooling",
          [&options](const std::string& name) { options.model.pooling = poolings.at(name); },
          "For an embedder whose folder does not say (default: mean)")
      ->type_name("mean|cls|last")
      ->check(CLI::IsMember(poolings).description(""));
  command
      .add_option("--max-batch", options.model.max_batch,
                  "Requests to stack into one (default: 1 on the CPU, 32 on a GPU)")
      ->type_name("N")
      ->check(up_to(4096));
  add_access_flags(command, given);
  add_limit_flags(command, options);
}

}  // namespace troupe::cli
