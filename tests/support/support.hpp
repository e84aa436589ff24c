#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/scratch.hpp"
#include "troupe/troupe.hpp"

template <>
struct Catch::StringMaker<troupe::Tensor> {
  static std::string convert(const troupe::Tensor& tensor) { return to_string(tensor); }
};

template <>
struct Catch::StringMaker<troupe::Shape> {
  static std::string convert(const troupe::Shape& shape) { return to_string(shape); }
};

namespace troupe::test {

using Strings = std::vector<std::string>;

Tensor floats(const Shape& shape, std::initializer_list<float> values);
Tensor floats(std::initializer_list<float> values);
Tensor integers(std::initializer_list<std::int64_t> values);
/// Uniform from -1 to 1. Each call continues one seeded series.
Tensor random(const Shape& shape);

/// Whether `condition` comes true within a minute.
bool eventually(const std::function<bool()>& condition);

/// A runtime with three threads that tests share.
const Runtime& runtime();

inline constexpr Device cuda{Device::Kind::cuda};
/// Why that runtime has no real GPU, or "" if it has one.
const std::string& why_no_gpu();

/// A graph of one node, and a request for it. A null tensor is an optional input left out.
struct OneNode {
  OneNode(std::any op, const std::vector<Tensor>& tensors, std::size_t outputs = 1);

  Graph graph;
  Inputs inputs;
};

/// Runs one operator on the CPU. If there is a GPU, it checks that the result there is the same.
Tensor evaluate(std::any op, const std::vector<Tensor>& inputs);

/// The operator of each of a model's actors.
Strings actor_ops(const Model& model);

/// Has the shape of `expected`, and is within `tolerance` times its largest magnitude everywhere.
class Near : public Catch::Matchers::MatcherBase<Tensor> {
 public:
  explicit Near(Tensor expected, double tolerance = 1e-5)
      : expected_(std::move(expected)), tolerance_(tolerance) {}

  bool match(const Tensor& actual) const override;
  std::string describe() const override;

 private:
  Tensor expected_;
  double tolerance_;
};

/// An `Error` with this code, whose message contains `text`.
class Is : public Catch::Matchers::MatcherBase<Error> {
 public:
  Is(ErrorCode code, std::string text) : code_(code), text_(std::move(text)) {}

  bool match(const Error& error) const override;
  std::string describe() const override;

 private:
  ErrorCode code_;
  std::string text_;
};

#define CHECK_FAILS(expression, code, text)         \
  CHECK_THROWS_MATCHES(expression, ::troupe::Error, \
                       ::troupe::test::Is(::troupe::ErrorCode::code, text))

/// The bytes of a model in ONNX's text syntax, with float initializers as raw data like exporters'.
std::string onnx_model(const std::string& graph, int opset = 21);
/// The bytes of a `.pb` file.
std::string onnx_tensor(const Tensor& tensor);

struct Finished {
  int status;
  std::string out;
  std::string err;
};
/// Runs the `troupe` command.
Finished troupe_command(const Strings& arguments, std::string_view input = "");

}  // namespace troupe::test
