// Language models on a GPU, or on the stand-in for one.

#include "tests/actors/stepped.hpp"
#include "tests/cuda/cases.hpp"
#include "tests/cuda/stand_in.hpp"
#include "tests/decoders/support.hpp"
#include "tests/generation/toy_model.hpp"
#include "tests/support/gpus.hpp"

namespace troupe::test {
namespace {

Generator generator_on(Device device, const ToyModel& toy, const std::string& name) {
  toy.use_export(name);
  return {runtime(), toy.folder(), {.compile = {.device = device}}};
}

}  // namespace

TEST_CASE("A GPU holds weights in fewer bits, and a tied table once", "[cuda][quick]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const auto [weights, bits] =
      GENERATE(std::pair(WeightFormat::f16, 16), std::pair(WeightFormat::int8, 9),
               std::pair(WeightFormat::int4, 5));
  const Graph graph = small_weights_graph();
  const Runtime own;
  const Model model = own.compile(graph, {.device = cuda, .weights = weights});
  const std::size_t bias_bytes = 64 * sizeof(float);
  CHECK(own.counters(cuda).memory_in_use == (200 + 64) * 64 * bits / 8 + bias_bytes);
  const Model reference = runtime().compile(graph, {.weights = weights});
  for (const std::int64_t count : {1, 3, 13, 40}) {
    const Inputs inputs{{"ids", whole_numbers({count}, -200, 199, DType::int64)}};
    for (int run = 0; run < 4; ++run)
      CHECK_THAT(model.run(inputs)[0], Near(reference.run(inputs)[0], 1e-4));
  }
  CHECK_FAILS(model.run({{"ids", integers({200})}}), invalid_argument,
              "index 200 is outside axis 0");
}

TEST_CASE("Requests share a GPU's products, and only their own faults fail them", "[cuda][quick]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const Stepped stepped;
  const Model model = stepped.runtime.compile(small_weights_graph(),
                                              {.device = cuda, .weights = WeightFormat::int4});
  const auto submit = [&](std::initializer_list<std::int64_t> ids) {
    return model.submit({{"ids", integers(ids)}});
  };
  const std::array together{submit({5}), submit({999}), submit({7, 8, 9})};
  stepped.settle();
  CHECK(stepped.runtime.counters().shared_rows >= 5);
  CHECK_FAILS(together[1].wait(), invalid_argument, "index 999");
  const Pending alone = submit({7, 8, 9});
  stepped.settle();
  CHECK(together[2].wait()[0] == alone.wait()[0]);
  CHECK(together[0].wait()[0].shape() == Shape{1, 200});
}

TEST_CASE("A generator on a GPU chooses the tokens that it does on the CPU", "[cuda]") {
  if (!why_no_gpu().empty()) SKIP(why_no_gpu());
  const std::string name =
      GENERATE("genai_f32", "genai_sliding", "optimum_merged", "torch_opset18", "torch_opset23");
  const ToyModel toy;
  const Generator on_gpu = generator_on(cuda, toy, name);
  const Generator on_cpu = generator_on({}, toy, name);
  for (GenerateOptions options : {GenerateOptions{},
                                  {.temperature = 2, .top_k = 5},
                                  {.temperature = 2, .top_k = 200},
                                  {.temperature = 1, .top_p = 0.9},
                                  {.repetition_penalty = 2}}) {
    options.seed = 1;
    options.ignore_end_tokens = true;
    options.scope = "test";
    CAPTURE(name, options.top_k.value_or(0));
    const auto reply = [&](const Generator& generator) {
      return generator.generate({{3, 9, 27, 4}}, options).wait().token_ids;
    };
    CHECK(reply(on_gpu) == reply(on_cpu));
  }
}

TEST_CASE("A step of decoding is one recorded launch, whatever the length", "[cuda][quick]") {
  const StandIn stand_in;
  const ToyModel toy;
  const Generator generator = generator_on(cuda, toy, "genai_int4");
  const auto count = [&](const char* name, std::size_t tokens) {
    return stand_in.count(name, [&] {
      generator.generate({{3, 9}}, {.max_tokens = tokens, .ignore_end_tokens = true}).wait();
    });
  };
  CHECK(count("recordings", 25) == 1);
  const auto in_each_step = [&](const char* name) {
    const std::int64_t early = count(name, 5);
    return (count(name, 25) - early) / 20;
  };
  CHECK(in_each_step("graph launches") == 1);
  // One copies the inputs, and one the outputs.
  CHECK(in_each_step("kernel launches") == 2);
}

}  // namespace troupe::test
