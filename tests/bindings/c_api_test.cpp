#include "tests/support/loops.hpp"
#include "tests/support/programming.hpp"
#include "troupe/troupe.h"

namespace troupe::test {
namespace {

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

void succeed(TroupeError* error) {
  const Handle<TroupeError> owned(error, troupe_error_release);
  INFO(troupe_error_message(error));
  REQUIRE(error == nullptr);
}

/// The code, if the message has `text`.
int refusal(TroupeError* error, std::string_view text) {
  const Handle<TroupeError> owned(error, troupe_error_release);
  UNSCOPED_INFO(troupe_error_message(error));
  return std::string_view(troupe_error_message(error)).find(text) != std::string_view::npos
             ? troupe_error_code(error)
             : -1;
}

/// Calls a function whose last parameter is the place for a handle.
template <class T, class Function, class... Arguments>
Handle<T> made(void (*release)(T*), Function function, Arguments... arguments) {
  T* result = nullptr;
  succeed(function(arguments..., &result));
  return {result, release};
}

Handle<TroupeValues> values_of(const char* name, const Tensor& tensor) {
  auto values = made(troupe_values_release, troupe_values_create);
  succeed(troupe_values_add(values.get(), name, to_dlpack(tensor)));
  return values;
}

Tensor first_of(const TroupeValues* values) {
  DLManagedTensorVersioned* tensor = nullptr;
  succeed(troupe_values_get(values, 0, &tensor));
  return from_dlpack(tensor);
}

struct Loaded {
  explicit Loaded(const Graph& graph) {
    graph.save(scratch / "model");
    model = made(troupe_model_release, troupe_model_load, runtime.get(),
                 (scratch / "model").c_str(), nullptr);
  }

  Scratch scratch;
  Handle<TroupeRuntime> runtime = made(troupe_runtime_release, troupe_runtime_create, nullptr);
  Handle<TroupeModel> model{nullptr, troupe_model_release};
};

Graph counting() {
  Graph graph;
  const auto step = [](Symbol index, const Symbols& /*last*/) {
    return LoopValues{.states = {index}};
  };
  graph.output(
      "last",
      count_up(graph, number_input(graph, "count"), {number(graph, 0)}, {endless}, step).states[0]);
  return graph;
}

}  // namespace

TEST_CASE("DLPack shares elements both ways, in any order, and gives them back", "[bindings]") {
  std::array<float, 7> elements{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape{3, 2};
  std::array<std::int64_t, 2> strides{1, 3};
  int deleted = 0;
  DLManagedTensorVersioned lent{
      {1, 0},
      &deleted,
      [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      0,
      {elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 4}};
  DLManagedTensorVersioned* const again = to_dlpack(from_dlpack(&lent));
  CHECK(again->dl_tensor.data == &elements[1]);
  CHECK(deleted == 0);
  DLManagedTensorVersioned managed = lent;
  managed.deleter = nullptr;
  managed.dl_tensor.device = {kDLCUDAManaged, 0};
  CHECK(from_dlpack(&managed).device() == cuda);
  CHECK(from_dlpack(again) == floats({3, 2}, {1, 4, 2, 5, 3, 6}));
  CHECK(deleted == 1);

  lent.dl_tensor.dtype.lanes = 4;
  CHECK_FAILS(from_dlpack(&lent), unsupported, "4 lanes");
  lent.version.major = 2;
  CHECK_FAILS(from_dlpack(&lent), unsupported, "DLPack 2");
  CHECK(deleted == 3);
}

TEST_CASE("Every dtype but strings survives DLPack", "[bindings]") {
  for (int number = 1; number <= static_cast<int>(DType::int2); ++number) {
    const Tensor tensor = Tensor::zeros(static_cast<DType>(number), {2, 4});
    if (tensor.dtype() == DType::string) {
      CHECK_FAILS(to_dlpack(tensor), unsupported, "string");
    } else {
      CHECK(from_dlpack(to_dlpack(tensor)) == tensor);
    }
  }
}

TEST_CASE("The C API describes and runs a model, and counts its requests", "[bindings]") {
  Loaded loaded(graph_of(ops::Neg{}));
  TroupePort port{};
  port.size = sizeof port;
  succeed(troupe_model_input(loaded.model.get(), 0, &port));
  CHECK(std::tuple(std::string(port.name), port.dtype.bits, port.rank, port.shape[0]) ==
        std::tuple("x", 32, 1, -1));
  CHECK(refusal(troupe_model_output(loaded.model.get(), 1, &port), "no number 1") ==
        TROUPE_INVALID_ARGUMENT);

  const auto outputs = made(troupe_values_release, troupe_model_run, loaded.model.get(),
                            values_of("x", floats({1, 2})).get(), nullptr);
  TroupeValues* none = outputs.get();
  CHECK(refusal(
            troupe_model_run(loaded.model.get(), values_of("z", floats({1})).get(), nullptr, &none),
            "\"z\"") == TROUPE_INVALID_ARGUMENT);
  CHECK(none == nullptr);

  TroupeRuntimeCounters counters{};
  counters.size = sizeof counters;
  succeed(troupe_runtime_counters(loaded.runtime.get(), &counters));
  CHECK(std::tuple(counters.requests_in_flight, counters.requests_succeeded,
                   counters.requests_failed) == std::tuple(0U, 1U, 1U));

  loaded.runtime.reset();
  CHECK(std::string(troupe_values_name(outputs.get(), 0)) == "y");
  CHECK(first_of(outputs.get()) == floats({-1, -2}));
  CHECK(refusal(troupe_model_run(loaded.model.get(), outputs.get(), nullptr, &none), "shut down") ==
        TROUPE_SHUT_DOWN);
}

TEST_CASE("The C API cancels, expires and streams requests", "[bindings]") {
  const Loaded loaded(counting());
  const auto for_ever = values_of("count", number(endless));
  const TroupeStreamOptions two{sizeof two, 2};
  const auto stream = made(troupe_stream_release, troupe_model_stream, loaded.model.get(), &two);
  const auto first =
      made(troupe_pending_release, troupe_stream_push, stream.get(), for_ever.get(), nullptr);
  const auto second = made(troupe_pending_release, troupe_stream_push, stream.get(),
                           values_of("count", number(5)).get(), nullptr);
  CHECK(made(troupe_pending_release, troupe_stream_try_push, stream.get(), for_ever.get(),
             nullptr) == nullptr);

  std::vector<std::int64_t> endings;
  for (const TroupePending* const pending : {first.get(), second.get()}) {
    succeed(troupe_pending_then(
        pending,
        [](void* context, const TroupeValues* outputs, const TroupeError* error) {
          static_cast<std::vector<std::int64_t>*>(context)->push_back(
              outputs != nullptr ? first_of(outputs).item<std::int64_t>()
                                 : -troupe_error_code(error));
        },
        &endings));
  }
  std::int32_t has_ended = 1;
  succeed(troupe_pending_wait_for(second.get(), 1000, &has_ended));
  CHECK(has_ended == 0);
  troupe_pending_cancel(first.get());
  succeed(troupe_stream_drain(stream.get()));
  CHECK(endings == std::vector<std::int64_t>{-TROUPE_CANCELLED, 4});

  const TroupeRequestOptions brief{sizeof brief, 1000};
  const auto late =
      made(troupe_pending_release, troupe_model_submit, loaded.model.get(), for_ever.get(), &brief);
  TroupeValues* outputs = nullptr;
  CHECK(refusal(troupe_pending_wait(late.get(), &outputs), "deadline") == TROUPE_DEADLINE_EXCEEDED);
}

TEST_CASE("The C API takes structs of earlier and later releases, and refuses NULL", "[bindings]") {
  struct {
    TroupeRuntimeOptions known;
    std::size_t later;
  } options{{sizeof options, 1, 0, nullptr, 0, nullptr}, 0};
  const auto runtime = made(troupe_runtime_release, troupe_runtime_create, &options.known);
  TroupeRuntime* none = nullptr;
  options.later = 1;
  CHECK(refusal(troupe_runtime_create(&options.known, &none), "does not have") ==
        TROUPE_UNSUPPORTED);
  options.known.cpu_count = 1;
  options.known.size = offsetof(TroupeRuntimeOptions, memory_limit);
  CHECK(made(troupe_runtime_release, troupe_runtime_create, &options.known) != nullptr);
  options.known.size = 0;
  CHECK(refusal(troupe_runtime_create(&options.known, &none), "sizeof") == TROUPE_INVALID_ARGUMENT);

  TroupeRuntimeCounters counters{
      offsetof(TroupeRuntimeCounters, requests_failed), 9, 9, 9, 9, 9, 9};
  succeed(troupe_runtime_counters(runtime.get(), &counters));
  CHECK(std::pair(counters.requests_succeeded, counters.requests_failed) ==
        std::pair<std::uint64_t, std::uint64_t>(0, 9));

  TroupeModel* model = nullptr;
  CHECK(refusal(troupe_model_load(nullptr, "m", nullptr, &model), "the runtime is NULL") ==
        TROUPE_INVALID_ARGUMENT);
  CHECK(refusal(troupe_model_load(runtime.get(), "missing.onnx", nullptr, &model),
                "missing.onnx") == TROUPE_IO);
}

TEST_CASE("The C API's log hears of a model", "[bindings]") {
  Strings lines;
  succeed(troupe_set_log_handler(
      [](void* context, std::int32_t level, const char* text) {
        if (level == TROUPE_LOG_INFO) static_cast<Strings*>(context)->emplace_back(text);
      },
      &lines));
  const Loaded loaded(graph_of(ops::Neg{}));
  succeed(troupe_set_log_handler(nullptr, nullptr));
  REQUIRE(lines.size() == 1);
  CHECK(lines[0].ends_with("for cpu"));
}

}  // namespace troupe::test
