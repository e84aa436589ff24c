// Small language models as their exporters write them. write_cases.py made the files.

#include <map>

#include "tests/decoders/support.hpp"
#include "tests/support/gpus.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/sources.hpp"

namespace troupe::test {
namespace {

constexpr std::string_view past_prefix = "past_key_values.";

std::string present_of(const std::string& past) {
  return "present." + past.substr(past_prefix.size());
}

struct Export {
  /// Runs the rest of a test for each of them.
  Export()
      : name(GENERATE("genai_f32", "genai_sliding", "genai_f16", "genai_int4", "optimum_merged",
                      "torch_opset18", "torch_opset23")),
        path(source_file("tests/decoders/stored") / (name + ".onnx")),
        graph(Graph::load(path)),
        stored(read_tensors(std::filesystem::path(path).replace_extension(".npz"))) {
    UNSCOPED_INFO(name);
    for (const Port& port : graph.inputs())
      (port.name.starts_with(past_prefix) ? pasts : others).push_back(port.name);
  }

  Tensor empty_cache(const std::string& past, std::int64_t items = 1) const {
    return part_of(stored["empty/" + past], 0, 0, items);
  }

  /// Runs the stored steps, which are of two prompts of unequal length.
  void check_steps(const Model& model) const {
    Outputs last;
    for (int step = 0; stored.contains(fmt::format("{}/logits", step)); ++step) {
      const auto of_step = [&](const std::string& field) {
        return stored[fmt::format("{}/{}", step, field)];
      };
      Inputs inputs;
      for (const std::string& input : others) inputs.add(input, of_step(input));
      for (const std::string& past : pasts)
        inputs.add(past, step == 0 ? empty_cache(past, 2) : last[present_of(past)]);
      last = model.run(inputs);
      const Tensor expected = of_step("logits");
      const Tensor real = of_step("real");
      const Tensor logits = last["logits"];
      const Tensor found = evaluate(ops::Where{}, {real.reshape(real.shape().concat({1})), logits,
                                                   Tensor::zeros(logits.dtype(), {})});
      // ONNX Runtime rounds to 16 bits between nodes, and activations to 8, which a GPU does not.
      if (name == "genai_f16" || name == "genai_int4") {
        CHECK(cosine_similarity(found, expected) > 0.999);
      } else {
        CHECK_THAT(found, Near(expected, 1e-4));
      }
    }
  }

  /// The inputs other than the caches for some of `tokens`, which are one sequence.
  Inputs piece(const Tensor& tokens, std::int64_t start, std::int64_t count) const {
    Tensor positions = Tensor::zeros(DType::int64, {1, count});
    for (std::int64_t next = start; std::int64_t& each : positions.edit<std::int64_t>())
      each = next++;
    const Inputs offered{{"input_ids", part_of(tokens, 1, start, count)},
                         {"attention_mask", whole_numbers({1, start + count}, 1, 1, DType::int64)},
                         {"position_ids", positions},
                         {"use_cache_branch", Tensor::of<bool>({1}, {start > 0})}};
    Inputs inputs;
    for (const std::string& input : others) inputs.add(input, offered[input]);
    return inputs;
  }

  /// Feeds the outputs back by hand, and gives those of the last piece.
  Outputs in_pieces(const Model& model, const Tensor& tokens,
                    const std::vector<std::int64_t>& lengths) const {
    Outputs last;
    for (std::int64_t start = 0; const std::int64_t length : lengths) {
      Inputs inputs = piece(tokens, start, length);
      for (const std::string& past : pasts)
        inputs.add(past, start == 0 ? empty_cache(past) : last[present_of(past)]);
      last = model.run(inputs);
      start += length;
    }
    return last;
  }

  /// Takes "tokens" one by one, and gives the last "logits" and the last "cache".
  Graph in_a_loop() const {
    Graph outer;
    const Symbol tokens = outer.input("tokens", DType::int64, {1, dynamic});
    Symbols states{outer.constant(Tensor::zeros(stored["0/logits"].dtype(), {1, 80}))};
    for (const std::string& past : pasts) states.push_back(outer.constant(empty_cache(past)));
    const auto body = [&](Symbol index, const Symbols& now) {
      const auto shaped = [&](Symbol x, const Tensor& dims) {
        return outer.add(ops::Reshape{}, x, outer.constant(dims));
      };
      const Symbol position = shaped(index, integers({1, 1}));
      const Symbol ones =
          outer.add(ops::Expand{}, number(outer, 1), shaped(index + 1, integers({1})));
      const std::map<std::string, Symbol> offered{
          {"input_ids", outer.add(ops::GatherElements{1}, tokens, position)},
          {"attention_mask", shaped(ones, integers({1, -1}))},
          {"position_ids", position},
          {"use_cache_branch",
           shaped(outer.add(ops::Greater{}, index, number(outer, 0)), integers({1}))}};
      std::vector<NamedSymbol> arguments;
      for (const std::string& input : others) arguments.push_back({input, offered.at(input)});
      for (std::size_t cache = 0; cache < pasts.size(); ++cache)
        arguments.push_back({pasts[cache], now[1 + cache]});
      const Symbols results = outer.call(graph, arguments);
      const std::vector<Port> ports = graph.outputs();
      Symbols next{outer.add(ops::Gather{1}, results[0], number(outer, -1))};
      for (const std::string& past : pasts)
        next.push_back(
            results[std::ranges::find(ports, present_of(past), &Port::name) - ports.begin()]);
      return LoopValues{.states = next};
    };
    const Symbols last =
        count_up(outer, outer.add(ops::Size{}, tokens), states, {.max_iterations = endless}, body)
            .states;
    outer.output("logits", last[0]);
    outer.output("cache", last.back());
    return outer;
  }

  std::string name;
  std::filesystem::path path;
  Graph graph;
  NamedValues stored;
  /// The names of its inputs.
  Strings pasts;
  Strings others;
};

Tensor last_logits(const Outputs& outputs) {
  const Tensor& logits = outputs["logits"];
  return part_of(logits, 1, logits.shape()[1] - 1, 1).reshape({1, logits.shape()[2]});
}

Tensor some_tokens(std::int64_t count) { return whole_numbers({1, count}, 3, 79, DType::int64); }

}  // namespace

TEST_CASE("Exported decoders give ONNX Runtime's logits for prompts of unequal length",
          "[decoders]") {
  const Export decoder;
  for (const bool optimize : {true, false}) {
    CAPTURE(decoder.name, optimize);
    decoder.check_steps(runtime().compile(decoder.graph, {.optimize = optimize}));
  }
}

TEST_CASE("Exported decoders give the same logits on a GPU", "[decoders][gpu]") {
  const Export decoder;
  CAPTURE(decoder.name);
  const AnyGpu gpu(why_no_gpu().empty() ? AnyGpu::real : 1);
  const Model model = gpu.compile(decoder.graph);
  for (int time = 0; time < 3; ++time) decoder.check_steps(model);

  const Inputs inputs{{"tokens", some_tokens(20)}};
  const Outputs expected = runtime().compile(decoder.in_a_loop()).run(inputs);
  for (const auto& [name, value] : gpu.compile(decoder.in_a_loop()).run(inputs))
    CHECK(cosine_similarity(value.tensor(), expected[name]) > 0.999);
}

TEST_CASE("A saved decoder is as small as its export, and as right", "[decoders]") {
  const Export decoder;
  const Scratch folder;
  for (const char* const file : {"copy.onnx", "copy.troupe"}) {
    CAPTURE(decoder.name, file);
    decoder.graph.save(folder / file);
    // Its nodes may be spelt out, which takes more room than these few weights do.
    if (decoder.name == "genai_int4")
      CHECK(file_size(folder / file) < file_size(decoder.path) * 3 / 2);
    decoder.check_steps(runtime().load(folder / file));
  }
}

TEST_CASE("A decoder's norms, rotations, gates and attention are one actor each", "[decoders]") {
  const Export decoder;
  const Strings ops = all_ops(runtime().compile(decoder.graph).actors());
  CAPTURE(decoder.name, ops);
  const int layers = decoder.name == "optimum_merged" ? 4 : 2;
  const auto count = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count_if(
        ops, [&](const std::string& op) { return std::ranges::count(names, op) > 0; });
  };
  CHECK(count({"GatedActivation"}) == layers);
  CHECK(count({"Attention", "GroupQueryAttention"}) == layers);
  CHECK(count({"Softmax", "Sigmoid", "Swish", "Neg", "Sqrt", "Pow"}) == 0);
}

TEST_CASE("A token's logits have the same bits however its sequence is cut", "[decoders]") {
  const Export decoder;
  CAPTURE(decoder.name);
  const Tensor tokens = some_tokens(20);
  const Model model = runtime().compile(decoder.graph);
  const Tensor whole =
      last_logits(decoder.in_pieces(one_thread().compile(decoder.graph), tokens, {20}));
  // That export's own mask does not fit several tokens after a cache.
  if (decoder.name != "genai_f16")
    CHECK(last_logits(decoder.in_pieces(model, tokens, {9, 7, 4})) == whole);
  const Outputs by_hand = decoder.in_pieces(model, tokens, std::vector<std::int64_t>(20, 1));
  CHECK(last_logits(by_hand) == whole);

  const Outputs looped = runtime().compile(decoder.in_a_loop()).run({{"tokens", tokens}});
  CHECK(looped["logits"] == whole);
  CHECK(looped["cache"] == by_hand[present_of(decoder.pasts.back())]);
  CHECK(looped["cache"].is_contiguous());
}

TEST_CASE("With a 16-bit precision, a loop holds a decoder's caches in 16 bits", "[decoders]") {
  const Export decoder;
  const Precision precision = GENERATE(Precision::f16, Precision::bf16);
  CAPTURE(decoder.name, precision);
  const Inputs inputs{{"tokens", some_tokens(20)}};
  const Model model = runtime().compile(decoder.in_a_loop(), {.precision = precision});
  const NodeInfo& loop = *std::ranges::find(model.actors(), "Loop", &NodeInfo::op);
  CHECK(std::ranges::count_if(loop.bodies[0].inputs, [](const Port& port) {
          return port.type.shape && port.type.shape->rank() == 4 &&
                 bit_width(port.type.dtype) == 16;
        }) == std::ssize(decoder.pasts));
  const Outputs exact = runtime().compile(decoder.in_a_loop()).run(inputs);
  const Outputs rounded = model.run(inputs);
  CHECK(rounded["cache"].dtype() == exact["cache"].dtype());
  CHECK(cosine_similarity(rounded["cache"], exact["cache"]) > 0.999);
  CHECK(cosine_similarity(rounded["logits"], exact["logits"]) > 0.99);
}

TEST_CASE("A stream's caches grow where they are, and can still be read", "[decoders]") {
  const Export decoder;
  const Precision precision = GENERATE(Precision::f32, Precision::f16);
  CAPTURE(decoder.name, precision);
  const Model model = runtime().compile(decoder.graph, {.precision = precision});
  stages::Infer stage{model};
  for (const std::string& past : decoder.pasts)
    stage.feedback.push_back({present_of(past), past, decoder.empty_cache(past)});
  const Pipeline pipeline(runtime(), {{"decoder", stage}});
  std::vector<Outputs> steps;
  const PipelineStream stream = pipeline.open(
      "chat", {.on_result = [&](const Delivery& each) { steps.push_back(each.result.outputs()); }});
  const Tensor tokens = some_tokens(12);
  for (std::int64_t step = 0; step < 12; ++step) stream.push(decoder.piece(tokens, step, 1));
  stream.drain();
  REQUIRE(steps.size() == 12);

  const std::string present = present_of(decoder.pasts.back());
  CHECK(steps[11][present].address() == steps[1][present].address());
  const Outputs by_hand = decoder.in_pieces(model, tokens, std::vector<std::int64_t>(6, 1));
  const Tensor held = steps[5][present];
  CHECK(bit_width(held.dtype()) ==
        (precision == Precision::f16 || decoder.name == "genai_f16" ? 16 : 32));
  CHECK(by_hand[present].dtype() == decoder.empty_cache(decoder.pasts[0]).dtype());
  const Tensor expected = by_hand[present].cast(held.dtype());
  CHECK(std::ranges::equal(held.bytes(), expected.bytes()));
  CHECK(steps[5]["logits"] == by_hand["logits"]);
}

}  // namespace troupe::test
