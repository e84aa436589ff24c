#include "tests/support/support.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <cmath>
#include <random>

#include <thread>
#include "messaging/tensor/convert.hpp"
#include "messaging/tensor/dtypes.hpp"

namespace troupe::test {

Tensor floats(const Shape& shape, std::initializer_list<float> values) {
  return Tensor::of<float>(shape, values);
}
Tensor floats(std::initializer_list<float> values) { return floats({std::ssize(values)}, values); }

Tensor integers(std::initializer_list<std::int64_t> values) {
  return Tensor::of<std::int64_t>({std::ssize(values)}, values);
}

Tensor random(const Shape& shape) {
  static std::mt19937 generator;  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  // A test gets the same numbers whichever ran before it.
  static std::string test;
  if (const std::string now = Catch::getResultCapture().getCurrentTestName(); now != test) {
    test = now;
    generator.seed();  // NOLINT(bugprone-random-generator-seed)
  }
  Tensor tensor = Tensor::uninitialized(DType::float32, shape);
  for (float& value : tensor.edit<float>())
    value = std::uniform_real_distribution<float>(-1, 1)(generator);
  return tensor;
}

bool eventually(const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto limit = std::chrono::steady_clock::now() + 60s;
  while (!condition() && std::chrono::steady_clock::now() < limit) std::this_thread::sleep_for(1ms);
  return condition();
}

const Runtime& runtime() {
  static const Runtime shared({.threads = 3});
  return shared;
}

const std::string& why_no_gpu() {
  static const std::string reason = []() -> std::string {
    try {
      runtime().compile(Graph(), {.device = cuda});
      return "";
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_device) throw;
      return error.what();
    }
  }();
  return reason;
}

OneNode::OneNode(std::any op, const std::vector<Tensor>& tensors, std::size_t outputs) {
  Symbols symbols;
  for (const Tensor& tensor : tensors) {
    const std::string name = "input" + std::to_string(symbols.size());
    symbols.push_back(tensor ? graph.input(name, Type::of(tensor)) : Symbol());
    if (tensor) inputs.add(name, tensor);
  }
  for (const Symbol output : graph.add_node(std::move(op), symbols, {.outputs = outputs})) {
    graph.output("output" + std::to_string(graph.outputs().size()), output);
  }
}

Tensor evaluate(std::any op, const std::vector<Tensor>& inputs) {
  const OneNode node(std::move(op), inputs);
  const auto run_on = [&](Device device) {
    return runtime().compile(node.graph, {.device = device, .optimize = false}).run(node.inputs)[0];
  };
  Tensor result = run_on(Device());
  if (!why_no_gpu().empty()) return result;
  if (dtypes::floats.contains(result.dtype())) {
    CHECK_THAT(run_on(cuda), Near(result, dtypes::halves.contains(result.dtype()) ? 1e-2 : 1e-4));
  } else {
    CHECK(run_on(cuda) == result);
  }
  return result;
}

Strings actor_ops(const Model& model) {
  Strings names;
  for (const NodeInfo& actor : model.actors()) names.push_back(actor.op);
  return names;
}

bool Near::match(const Tensor& actual) const {
  if (actual.shape() != expected_.shape()) return false;
  const std::vector<double> wanted = to_doubles(expected_);
  double largest = 0;
  for (const double value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return std::ranges::equal(to_doubles(actual), wanted, [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance_ * largest || (std::isnan(a) && std::isnan(b));
  });
}

std::string Near::describe() const { return "is near " + to_string(expected_); }

bool Is::match(const Error& error) const {
  return error.code() == code_ &&
         std::string_view(error.what()).find(text_) != std::string_view::npos;
}

std::string Is::describe() const {
  return "has code " + std::to_string(static_cast<int>(code_)) + " and contains: " + text_;
}

Finished troupe_command(const Strings& arguments, std::string_view input) {
  Strings words{std::filesystem::read_symlink("/proc/self/exe").replace_filename("troupe")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  const Scratch folder;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, folder.write("in", input).c_str(),
                                   O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (folder / "out").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (folder / "err").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  REQUIRE(error == 0);

  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFEXITED(status));
  return {WEXITSTATUS(status), folder.read("out"), folder.read("err")};
}

}  // namespace troupe::test
