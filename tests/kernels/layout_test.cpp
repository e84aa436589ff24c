// Whatever order a tensor's elements lie in, an operator must give the same result.

#include "messaging/tensor/strides.hpp"
#include "messaging/tensor/tensor_body.hpp"
#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

struct Case {
  std::any op;
  /// The inputs after the first.
  std::vector<Tensor> others{};
};

std::vector<Case> cases_for(const Shape& shape) {
  const std::int64_t channels = shape[1];
  const auto per_channel = [&] { return random({channels}); };
  const ops::Window window{.kernel_shape = {2, 2}, .pads = {1, 0, 0, 1}};
  return {
      {ops::Tanh{}},
      {ops::Sin{}},
      {ops::Cast{DType::float16}},
      {ops::Sub{}, {random(shape)}},
      {ops::Mul{}, {random({channels, 1, 1})}},
      {ops::Less{}, {random({shape[3]})}},
      {ops::Sum{}, {random(shape), random({1})}},
      {ops::ReduceMean{}, {integers({0, 2})}},
      {ops::ReduceMax{.keepdims = false}, {integers({-1})}},
      {ops::ArgMax{.axis = 1}},
      {ops::Reshape{}, {integers({0, 0, -1})}},
      {ops::Flatten{}},
      {ops::Transpose{{3, 0, 2, 1}}},
      {ops::Slice{}, {integers({-1}), integers({-99}), integers({1}), integers({-2})}},
      {ops::Expand{}, {integers({2, 1, 1, 1, 1})}},
      {ops::Concat{.axis = 1}, {random(shape)}},
      {ops::Tile{}, {integers({1, 2, 1, 3})}},
      {ops::Pad{ops::Pad::Mode::reflect}, {integers({0, 0, 2, -1, 0, 1, 0, 3})}},
      {ops::Gather{.axis = 2}, {integers({1, 0, 1})}},
      {ops::Gather{.axis = 2}, {Tensor::scalar<std::int64_t>(-1)}},
      {ops::Resize{.mode = ops::Resize::Mode::linear}, {Tensor(), floats({1, 1, 2, 0.75})}},
      {ops::MatMul{}, {random({shape[3], 5})}},
      {ops::MatMul{}, {random({channels, shape[3], 900})}},
      {ops::Conv{window}, {random({4, channels, 2, 2})}},
      {ops::MaxPool{window}},
      {ops::AveragePool{window}},
      {ops::GlobalAveragePool{}},
      {ops::BatchNormalization{.epsilon = 2},
       {per_channel(), per_channel(), per_channel(), per_channel()}},
      {ops::InstanceNormalization{}, {per_channel(), per_channel()}},
      {ops::LayerNormalization{}, {random({shape[3]})}},
      {ops::Softmax{.axis = 1}},
  };
}

std::vector<Tensor> views_of_shape(const Shape& shape) {
  const Tensor base = random({2 * shape.element_count()});
  Strides spaced = row_major(shape);
  Strides backwards = spaced;
  Strides repeating = spaced;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    spaced[axis] *= 2;
    backwards[axis] *= -1;
  }
  repeating[0] = 0;
  return {view(base, shape, channels_last(shape)),
          view(base, shape, strides_in_order(shape, {3, 2, 1, 0})),
          view(base, shape, strides_in_order(shape, {0, 1, 3, 2})),
          view(base, shape, spaced),
          view(base, shape, backwards, shape.element_count()),
          view(base, shape, repeating)};
}

Tensor run_case(const Case& each, const Tensor& x, bool widened = false) {
  std::vector<Tensor> inputs{x};
  inputs.insert(inputs.end(), each.others.begin(), each.others.end());
  for (Tensor& input : inputs) {
    if (widened && input && is_floating(input.dtype()) && each.op.type() != typeid(ops::Resize)) {
      input = input.cast(DType::float64);
    }
  }
  return evaluate(each.op, inputs);
}

}  // namespace

TEST_CASE("Every layout of an input gives the float64 result", "[layout]") {
  const Shape shape = GENERATE(Shape{2, 3, 4, 5}, Shape{1, 1, 3, 7}, Shape{2, 19, 37, 33});
  for (const Tensor& x : views_of_shape(shape)) {
    const Tensor before = clone(x);
    for (const Case& each : cases_for(shape)) {
      CAPTURE(shape, x.strides(), each.op.type().name());
      const Tensor actual = run_case(each, x);
      CHECK(actual.is_contiguous());
      CHECK_THAT(actual, Near(run_case(each, before, true)));
    }
    CHECK(x == before);
  }
}

TEST_CASE("An empty batch gives an empty result", "[layout]") {
  for (const Case& each : cases_for({0, 3, 4, 5})) {
    CAPTURE(each.op.type().name());
    const bool reduces_batch = each.op.type() == typeid(ops::ReduceMean);
    if (each.op.type() == typeid(ops::Reshape)) continue;  // Its -1 is ambiguous with no elements.
    CHECK((run_case(each, random({0, 3, 4, 5})).size() == 0) != reduces_batch);
  }
}

TEST_CASE("Strings are moved whole", "[layout]") {
  const std::string long_text(100, 'x');
  const Tensor texts = Tensor::of<std::string>({2, 2}, {"a", long_text, "", "d"});
  const Tensor turned = transposed(texts, {1, 0});
  CHECK(evaluate(ops::Concat{.axis = 1}, {turned, texts}) ==
        Tensor::of<std::string>({2, 4}, {"a", "", "a", long_text, long_text, "d", "", "d"}));
  const Tensor same = evaluate(ops::Equal{}, {turned, texts});
  CHECK(same == Tensor::of<bool>({2, 2}, {true, false, false, true}));
  CHECK(evaluate(ops::Where{}, {same, Tensor::scalar<std::string>("="), turned}) ==
        Tensor::of<std::string>({2, 2}, {"=", "", long_text, "="}));
}

TEST_CASE("An index out of range is reported with its value", "[indexing]") {
  const Tensor table = floats({3, 2}, {1, 2, 3, 4, 5, 6});
  CHECK(evaluate(ops::Gather{}, {table, integers({-1, 0})}) == floats({2, 2}, {5, 6, 1, 2}));
  CHECK_FAILS(evaluate(ops::Gather{}, {table, integers({3})}), invalid_argument,
              "index 3 is outside axis 0, which accepts -3 to 2");
  CHECK_FAILS(evaluate(ops::Gather{}, {floats({0, 2}, {}), integers({0})}), invalid_argument,
              "which is empty");
  CHECK_FAILS(evaluate(ops::GatherND{}, {table, integers({0, -3})}), invalid_argument,
              "index -3 is outside axis 1");
  CHECK_FAILS(evaluate(ops::GatherElements{}, {table, integers({7}).reshape({1, 1})}),
              invalid_argument, "index 7");
  CHECK_FAILS(evaluate(ops::ScatterND{}, {table, integers({4}), floats({0, 0})}), invalid_argument,
              "index 4");
}

}  // namespace troupe::test
