#include <catch2/generators/catch_generators_range.hpp>

#include "tests/support/gpus.hpp"
#include "tests/training/harness.hpp"

namespace troupe::test {
namespace {

Array array_of(std::initializer_list<float> values) { return runtime().array(floats(values)); }

}  // namespace

TEST_CASE("Recorded calls have values at once, so C++ can steer them", "[recording]") {
  const Array x = array_of({3});
  const Recording pass = record({x}, [&] {
    Array power = x;
    while (power.read().item<float>() < 50) power = power * x;
    return Arrays{power};
  });
  CHECK(pass.outputs()[0].read() == floats({81}));
  CHECK(pass.gradients()[0].read() == floats({108}));
  CHECK(pass.gradients({array_of({-2})})[0].read() == floats({-216}));
}

TEST_CASE("A recording's gradient is written, added or left alone", "[recording]") {
  const Arrays in{array_of({1, 2}), array_of({3, 4}), array_of({5, 6}), array_of({7, 8})};
  const Arrays out{array_of({9, 9}), array_of({9, 9}), array_of({9, 9}), array_of({9, 9})};
  record(in, [&] {
    return Arrays{in[0] * in[1] * in[2]};
  }).backward({}, {{out[0]}, {out[1], WriteRequest::add}, {out[2], WriteRequest::null}, {out[3]}});
  CHECK(out[0].read() == floats({15, 24}));
  CHECK(out[1].read() == floats({14, 21}));
  CHECK(out[2].read() == floats({9, 9}));
  CHECK(out[3].read() == floats({0, 0}));
}

TEST_CASE("A recording keeps the values that its calls saw", "[recording]") {
  const Array w = array_of({2});
  const Array x = array_of({5});
  const Array twin = w.copy_to(Device());
  const Array buffer = array_of({0});
  const Recording pass = record({w}, [&] {
    invoke_into({&buffer, 1}, ops::Mul{}, std::array{w.copy_to(Device()), x});
    x += x;
    return Arrays{buffer * w * twin};
  });
  w.assign(floats({100}));
  // Of 5 w^2 times a constant that happens to equal w.
  CHECK(pass.gradients()[0].read() == floats({40}));
}

TEST_CASE("What is part of a recording cannot be written to", "[recording]") {
  const Array w = array_of({2});
  const auto recording = [&](const std::function<void()>& calls) {
    record({w}, [&] { return calls(), Arrays{}; });
  };
  CHECK_FAILS(recording([&] { w += w; }), invalid_argument,
              "Add writes to an array that is part of the recording");
  CHECK_FAILS(recording([&] { (w * w).assign(floats({1})); }), invalid_argument,
              "part of the recording");
  CHECK_FAILS(recording([&] { recording([] {}); }), invalid_argument, "inside a recording");
  w += w;
  CHECK(w.read() == floats({4}));
}

TEST_CASE("A call with no gradient matters only if one is asked of it", "[recording]") {
  const Array a = array_of({2});
  const Array b = array_of({3});
  const Recording pass = record({a, b}, [&] {
    const Array rate = runtime().array(Tensor::scalar(1.0F));
    return Arrays{a * invoke(ops::SgdUpdate{}, b, array_of({-1}), rate)};
  });
  CHECK_FAILS(pass.gradients(), unsupported, "SgdUpdate has no gradient");
  const Array slope = array_of({0});
  pass.backward({}, {{slope}, {.request = WriteRequest::null}});
  CHECK(slope.read() == floats({4}));
}

TEST_CASE("A recorded custom call trains, and the calls that it makes are not recorded",
          "[recording][custom]") {
  const Array w = array_of({3});
  const ops::Custom op = custom(
      {.forward =
           [&](ForwardCall& call) {
             call.output().assign(call.is_training() ? (w += array_of({0})).read() : floats({0}));
           },
       .backward = [](BackwardCall& call) { call.gradient().assign(floats({7})); }});
  const Recording pass = record({w}, [&] {
    const Array result = invoke(op, w * w);
    result.wait();
    return Arrays{result};
  });
  CHECK(pass.outputs()[0].read() == floats({3}));
  CHECK(pass.gradients()[0].read() == floats({42}));
}

TEST_CASE("Recorded calls train a table with sparse gradients", "[recording][sparse]") {
  const Array table = runtime().array(floats({4, 1}, {1, 2, 3, 4}));
  const Recording pass = record({table}, [&] {
    const auto rows = [&](const Tensor& ids) {
      return invoke(ops::Embedding{true}, runtime().array(ids), table);
    };
    return Arrays{rows(integers({3, 1})) * rows(integers({3, 3}))};
  });
  const Array gradient = pass.gradients()[0];
  REQUIRE(gradient.storage() == Storage::row_sparse);
  CHECK(gradient.shape() == Shape{4, 1});
  CHECK(gradient.read_sparse().indices() == integers({1, 3}));
  invoke_into({&table, 1}, ops::SgdUpdate{},
              std::array{table, gradient, runtime().array(Tensor::scalar(0.5F))});
  CHECK(table.read() == floats({4, 1}, {1, 0, 3, -1}));
}

TEST_CASE("A recorded gradient comes back from a GPU", "[recording][devices]") {
  const AnyGpu gpu(GENERATE(from_range(AnyGpu::kinds())));
  const Array x = gpu.runtime().array(floats({2, 3}));
  const Array gradient = record({x}, [&] {
                           const Array there = x.copy_to(cuda);
                           return Arrays{there * there + there};
                         }).gradients()[0];
  CHECK(gradient.device() == Device());
  CHECK(gradient.read() == floats({5, 7}));
}

}  // namespace troupe::test
