#include <caf/stream_deserializer.hpp>
#include <sstream>

#include "tests/caf/support.hpp"

namespace troupe::test {
namespace {

using Bytes = std::vector<char>;

template <class... Ts>
Bytes bytes_of(const Ts&... values) {
  Bytes bytes;
  rethrow(caf::binary_serializer(nullptr, bytes)(values...));
  return bytes;
}

/// From a buffer, which knows its length, or from a stream, which does not.
template <class T>
T parsed(const Bytes& bytes, bool is_stream = false) {
  T value;
  const std::string text(bytes.begin(), bytes.end());
  caf::execution_unit* const no_context = nullptr;
  const caf::error error = is_stream
                               ? caf::stream_deserializer<std::stringbuf>(no_context, text)(value)
                               : caf::binary_deserializer(no_context, bytes)(value);
  if (error) throw error_of(error).value_or(Error(ErrorCode::io, to_string(error)));
  return value;
}

const std::array<float, 6> six{1, 2, 3, 4, 5, 6};

Tensor on_gpu() { return Tensor::wrap(cuda, DType::float32, {6}, {1}, six.data()); }

NamedValues every_kind() {
  const Tensor dense = floats({2, 3}, {0, 7, 0, 0, 0, 0});
  return {{"tensor", random({300, 100})},
          {"none", {}},
          {"sequence", Value::sequence_of({floats({1}), floats({2, 3})})},
          {"csr", SparseTensor::from_dense(Storage::csr, dense)},
          {"rows", SparseTensor::from_dense(Storage::row_sparse, dense)},
          {"texts", Tensor::of<std::string>({2}, {"", "two"})}};
}

void check_same(const NamedValues& got, const NamedValues& sent) {
  CHECK(to_string(got) == to_string(sent));
  CHECK(got["tensor"] == sent["tensor"]);
  CHECK(got["texts"] == sent["texts"]);
  CHECK(got.value("none").kind() == Value::Kind::none);
  CHECK(got.value("sequence").sequence() == sent.value("sequence").sequence());
  for (const char* const name : {"csr", "rows"}) {
    CHECK(got.value(name).sparse().to_dense() == sent.value(name).sparse().to_dense());
  }
}

struct TwoSystems {
  Application server;
  Application client;
  caf::scoped_actor self{client.system};
};

}  // namespace

TEST_CASE("A tensor is serialised as its dtype, its shape and its raw bytes", "[caf]") {
  CHECK(bytes_of(Tensor::of<std::int16_t>({2}, {0x0102, 0x0304})) == Bytes{5,
                                                                           /* rank */ 0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           1,
                                                                           /* dimension */ 0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           0,
                                                                           2,
                                                                           /* elements */ 2,
                                                                           1,
                                                                           4,
                                                                           3});
}

TEST_CASE("Tensors of every dtype and layout survive serialisation", "[caf]") {
  const bool is_stream = GENERATE(false, true);
  const auto round_trip = [&](const Tensor& x) { return parsed<Tensor>(bytes_of(x), is_stream); };
  for (int number = 1; number <= static_cast<int>(DType::int2); ++number) {
    const auto dtype = static_cast<DType>(number);
    CAPTURE(to_string(dtype));
    Tensor odd = Tensor::zeros(dtype, {3, 1});
    if (dtype != DType::string) odd.edit_bytes().back() = std::byte{1};
    CHECK(round_trip(odd) == odd);
    CHECK(round_trip(Tensor::zeros(dtype, {0, 4})).shape() == Shape{0, 4});
  }
  CHECK(round_trip(Tensor::wrap(DType::float32, {3, 2}, Strides{1, 3}, six.data())) ==
        floats({3, 2}, {1, 4, 2, 5, 3, 6}));
  CHECK(round_trip(Tensor::scalar(2.5)) == Tensor::scalar(2.5));
  CHECK_FALSE(round_trip(Tensor()));

  const NamedValues sent = every_kind();
  check_same(parsed<NamedValues>(bytes_of(sent), is_stream), sent);
}

TEST_CASE("What cannot be serialised is refused by name", "[caf]") {
  CHECK_FAILS(bytes_of(on_gpu()), unsupported, "it is on cuda:0");
  CHECK_FAILS(bytes_of(Item{{"x", on_gpu()}}), unsupported, "\"x\" cannot be serialised");
  CHECK_FAILS(bytes_of(Item{{"x", Value::sequence_of({on_gpu()})}}), unsupported, "cuda:0");
  CHECK_FAILS(bytes_of(Item{{"x", Value::object_of(1)}}), unsupported, "it is an object");
  const Tensor vast = Tensor::wrap(DType::float32, {1 << 30}, Strides{0}, six.data());
  CHECK_FAILS(bytes_of(Item{{"x", vast}}), unsupported, "at most 4000000000 bytes");
}

TEST_CASE("Lengths are checked before anything is allocated for them", "[caf]") {
  constexpr std::uint64_t one = 1;
  constexpr std::int64_t vast = std::int64_t{1} << 60;
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::float32, one, vast)), invalid_argument,
              "does not fit in 0 bytes");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::uint8, one, std::int64_t{2}, 'a')), invalid_argument,
              "uint8[2] does not fit in 1 bytes");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::uint8, one, std::int64_t{3'000'000'000}), true), io,
              "end_of_stream");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::string, one, vast)), io, "end_of_stream");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::uint8, vast)), invalid_argument, "dimensions");
  CHECK_THROWS_AS(parsed<Tensor>(bytes_of(DType::uint8, 2 * one, vast, vast)), Error);
  CHECK_FAILS(parsed<NamedValues>(bytes_of(vast)), io, "end_of_stream");
  CHECK_FAILS(parsed<NamedValues>(bytes_of(one, std::string("x"), Value::Kind::sequence, vast)), io,
              "end_of_stream");
}

TEST_CASE("Malformed values are errors", "[caf]") {
  constexpr std::uint64_t one = 1;
  const std::string name = "x";
  CHECK_FAILS(parsed<Tensor>(bytes_of(std::uint8_t{200})), invalid_argument, "dtype");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::uint8, one, dynamic)), invalid_argument, "-1");
  CHECK_FAILS(parsed<Tensor>(bytes_of(DType::boolean, 0 * one, 'a')), invalid_argument, "boolean");
  CHECK_FAILS(parsed<NamedValues>(bytes_of(one, name, Value::Kind::tape)), invalid_argument,
              "no kind");
  // Row 9 of 2.
  CHECK_FAILS(parsed<NamedValues>(bytes_of(one, name, Value::Kind::row_sparse, one, std::int64_t{2},
                                           floats({1}), integers({9}))),
              invalid_argument, "9");

  NamedValues small = every_kind();
  small.erase("tensor");
  for (Bytes bytes = bytes_of(small); !bytes.empty();) {
    bytes.pop_back();
    REQUIRE_THROWS_AS(parsed<NamedValues>(bytes), Error);
  }
}

TEST_CASE("Messages print their values' types", "[caf]") {
  CHECK_THAT(to_string(caf::make_message(messages::Push{"a", {{"x", floats({1, 2})}}})),
             Catch::Matchers::ContainsSubstring("{x: float32[2]}"));
}

TEST_CASE_METHOD(TwoSystems, "CAF's networking carries requests, errors and exits", "[caf]") {
  const Runtime own({.threads = 2});
  const ModelActor local = spawn_actor(server.system, own, own.compile(stepper()));
  const ExitGuard guard(local);
  const ModelActor remote = client.reach(local);
  CHECK(answer(self->request(remote, patience, steps(3)))["y"] == number(-1));
  CHECK_FAILS(answer(self->request(remote, patience, steps(endless), RequestOptions{20ms})),
              deadline_exceeded, "deadline");
  CHECK_FAILS(answer(self->request(remote, patience, Inputs{{"steps", on_gpu()}})), unsupported,
              "\"steps\" cannot be serialised: it is on cuda:0");
  {
    const caf::scoped_actor other(client.system);
    other->send(remote, steps(endless));
    REQUIRE(eventually([&] { return own.counters().requests_in_flight == 1; }));
  }
  CHECK(eventually([&] { return own.counters().requests_in_flight == 0; }));
}

TEST_CASE_METHOD(TwoSystems, "CAF's networking carries streams and every kind of value", "[caf]") {
  const stages::Map tag{[](Item item) {
    if (item.contains("steps")) item.add("handle", Value::object_of(1));
    return item;
  }};
  const PipelineActor local = spawn_actor(server.system, pipeline_of(runtime(), {"tag", tag}));
  const ExitGuard guard(local);
  const PipelineActor remote = client.reach(local);
  const NamedValues sent = every_kind();
  check_same(answer(self->request(remote, patience, sent, PipelineRequestOptions{})), sent);
  CHECK_FAILS(answer(self->request(remote, patience, steps(1))), unsupported, "\"handle\"");

  answer<void>(self->request(remote, patience, messages::Open{"a", 1, 1h, true}));
  CHECK(answer<std::uint64_t>(self->request(remote, patience, messages::Push{"a", sent})) == 0);
  CHECK(answer<std::uint64_t>(self->request(remote, patience, messages::Push{"a", steps(1)})) == 1);
  answer<void>(self->request(remote, patience, messages::Close{"a"}));
  check_same(next_message<messages::Delivered>(self).outputs, sent);
  CHECK((next_message<messages::Delivered>(self).error == ErrorCode::unsupported));
  CHECK(next_message<messages::Ended>(self).key == "a");
}

}  // namespace troupe::test
