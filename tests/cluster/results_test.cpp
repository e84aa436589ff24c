#include <nlohmann/json.hpp>
#include <set>

#include "messaging/tensor/dtypes.hpp"
#include "tests/cluster/workers.hpp"
#include "tests/support/loops.hpp"
#include "tests/support/networks.hpp"
#include "tests/support/sources.hpp"

namespace troupe::test {
namespace {

void check_matches_local(const Model& remote, const Inputs& inputs) {
  const Outputs actual = remote.run(inputs);
  const Outputs expected = runtime().compile(remote.graph()).run(inputs);
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, value] : expected) CHECK_THAT(actual[name], Near(value.tensor()));
}

/// For each row of "rows", a loop of three steps that multiply by a matrix or subtract.
Graph nested_loops() {
  Graph graph("nested");
  const Symbol rows = graph.input("rows", DType::float32, {dynamic, 1, 16});
  const Symbol matrix = graph.constant(random({16, 16}));
  const auto step = [&](Symbol count, const Symbols& now) {
    const Symbols next = graph.cond(
        graph.add(ops::Less{}, count, number(graph, 2)),
        [&] { return Symbols{graph.add(ops::Tanh{}, graph.add(ops::MatMul{}, now[0], matrix))}; },
        [&] { return Symbols{graph.add(ops::Neg{}, now[0])}; });
    return LoopValues{.states = next};
  };
  const auto per_row = [&](const Symbols& row, const Symbols& sum) {
    const Symbol start = graph.add(ops::Add{}, row[0], sum[0]);
    const Symbol end =
        count_up(graph, number(graph, 3), {start}, {.max_iterations = 5, .name = "inner"}, step)
            .states[0];
    return LoopValues{{end}, {graph.add(ops::Reshape{}, end, graph.constant(integers({1, 16})))}};
  };
  const auto [each, last] = graph.foreach ({graph.add(ops::Abs{}, rows)},
                                           {graph.constant(random({1, 16}))}, per_row, {"outer"});
  graph.output("each", graph.add(ops::Relu{}, each[0]));
  graph.output("last", last[0]);
  return graph;
}

std::set<std::int64_t> distinct(const Tensor& numbers) {
  return {numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end()};
}

}  // namespace

TEST_CASE("Networks on workers give what they give locally", "[cluster]") {
  const Workers workers(GENERATE(1, 2, 8));
  const CompileOptions options{.optimize = GENERATE(true, false),
                               .workers = workers.addresses(),
                               .replicate = GENERATE(false, true),
                               .use_all_workers = true};
  CAPTURE(workers.size(), options.optimize, options.replicate);

  const Model convolutional = runtime().compile(convolutional_network(), options);
  check_matches_local(convolutional, {{"images", random({2, 3, 24, 20})}});
  check_matches_local(convolutional, {{"images", random({1, 3, 9, 33})}});
  const Model encoder = runtime().compile(encoder_network(), options);
  check_matches_local(encoder, sentences(3, 7));
  CHECK(workers_in_use(encoder) == sorted(workers.addresses()));
}

TEST_CASE("Nested loops on workers give what they give locally", "[cluster]") {
  const Workers workers(3);
  const CompileOptions options{.workers = workers.addresses(),
                               .replicate = GENERATE(false, true),
                               .spread = GENERATE(Strings{}, Strings{"outer"}, Strings{"inner"})};
  CAPTURE(options.replicate, options.spread);
  const Model model = runtime().compile(nested_loops(), options);
  for (const std::int64_t rows : {0, 1, 9})
    check_matches_local(model, {{"rows", random({rows, 1, 16})}});
}

TEST_CASE("Every kind of value but an object crosses to a worker and back", "[cluster]") {
  const Workers workers(1);
  const auto round_trip = [&](const Value& value, const Type& type) {
    Graph graph;
    graph.output("y", graph.input("x", type));
    return runtime()
        .compile(graph, {.workers = workers.addresses()})
        .run({{"x", value}})
        .value("y");
  };
  const auto check_tensor = [&](const Tensor& tensor) {
    CHECK(round_trip(tensor, {tensor.dtype()}).tensor() == tensor);
  };

  for (const DType dtype : members_of(dtypes::all)) {
    if (dtype == DType::string) continue;
    Tensor tensor = Tensor::zeros(dtype, {2, 4});
    tensor.edit_bytes().front() = tensor.edit_bytes().back() = std::byte{1};
    check_tensor(tensor);
  }
  check_tensor(
      Tensor::of<std::string>({3}, {"", std::string("a\0b", 3), std::string(1 << 20, 'z')}));
  check_tensor(Tensor::zeros(DType::float32, {3, 0}));
  // Larger than a link's window.
  check_tensor(random({3, 1'000'003}));
  const std::array<float, 6> lent{1, 2, 3, 4, 5, 6};
  CHECK(round_trip(Tensor::wrap(DType::float32, {3, 2}, {1, 3}, lent.data()), {DType::float32})
            .tensor() == floats({3, 2}, {1, 4, 2, 5, 3, 6}));

  const Type sequence{.dtype = DType::float32, .kind = Value::Kind::sequence};
  const std::vector<Tensor> tensors{floats({1}), random({0}), random({70'000})};
  CHECK(round_trip(Value::sequence_of(tensors), sequence).sequence() == tensors);
  CHECK(round_trip(Value::sequence_of({}), sequence).sequence().empty());
  CHECK(round_trip({}, {.dtype = DType::float32, .optional = true}).kind() == Value::Kind::none);

  const std::uint64_t before = workers[0].counters().requests;
  CHECK(before > 30);
  CHECK(std::any_cast<int>(
            round_trip(Value::object_of(7), {.kind = Value::Kind::object}).object()) == 7);
  CHECK(workers[0].counters().requests == before);
}

TEST_CASE("A pin keeps a node on its worker, wherever that is in the order", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  Symbol value = graph.input("x", DType::float32, {1});
  for (const char* const name : {"a", "b", "c"}) {
    value = graph.add_node(shared_op("Pid"), {value}, {.name = name}).front();
    graph.output(name, value);
  }
  const Outputs pids = runtime()
                           .compile(graph, {.workers = workers.addresses(),
                                            .pins = {{"a", workers[1].address()},
                                                     {"b", workers[0].address()},
                                                     {"c", workers[1].address(), Device()}}})
                           .run({{"x", floats({0})}});
  CHECK(pids["a"] == number(workers[1].pid()));
  CHECK(pids["b"] == number(workers[0].pid()));
  CHECK(pids["c"] == number(workers[1].pid()));
}

TEST_CASE("A worker feeds a later shard of its own", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  const Symbol a =
      graph.add_node(ops::Neg{}, {graph.input("x", DType::float32, {1})}, {.name = "a"}).front();
  const Symbol b = graph.add_node(ops::Mul{}, {a, a}, {.name = "b"}).front();
  graph.output("y", graph.add_node(ops::Add{}, {a, b}, {.name = "c"}).front());
  const Strings at = workers.addresses();
  const Model model =
      runtime().compile(graph, {.workers = at, .pins = {{"a", at[0]}, {"b", at[1]}, {"c", at[0]}}});
  CHECK(model.placement().size() == 3);
  CHECK(y_for(model, floats({3})) == floats({6}));
}

TEST_CASE("Independent iterations go to every worker, and a running sum stays here", "[cluster]") {
  const Workers workers(3);
  Graph graph;
  const auto body = [&](const Symbols& row, const Symbols& sum) {
    const Symbol slow = graph.add(shared_op("Nap", {{"ms", "5"}}), row[0]);
    return LoopValues{{graph.add(shared_op("Pid"), slow)}, {graph.add(ops::Add{}, sum[0], slow)}};
  };
  const auto [pids, sum] = graph.foreach ({graph.input("x", DType::float32, {dynamic})},
                                          {graph.constant(floats({0}))}, body);
  graph.output("pids", pids[0]);
  graph.output("sum", sum[0]);

  // Nothing asks for the spreading: it follows from what the loop was measured to cost.
  const Model model = runtime().compile(graph, {.workers = workers.addresses()});
  const Outputs outputs = model.run({{"x", floats({1, 2, 3, 4, 5, 6, 7, 8, 9})}});
  CHECK(outputs["sum"] == floats({45}));
  CHECK(distinct(outputs["pids"]) ==
        std::set{workers[0].pid(), workers[1].pid(), workers[2].pid()});
  CHECK(model.placement().size() == 3);
}

TEST_CASE("A loop whose weights fit no worker has its body split", "[cluster]") {
  const Workers workers(2, {"--weight-limit=12000"});
  Graph graph;
  const auto body = [&](const Symbols& row, const Symbols& sum) {
    const Symbol first = graph.add(ops::Slice{}, sum[0], graph.constant(integers({0})),
                                   graph.constant(integers({1})));
    return LoopValues{.states = graph.call(adder(6), {graph.add(ops::Add{}, first, row[0])})};
  };
  graph.output("y", graph
                        .foreach ({graph.input("x", DType::float32, {dynamic})},
                                  {graph.constant(added(0, 0))}, body)
                        .states[0]);
  const Model model = runtime().compile(graph, {.workers = workers.addresses()});
  CHECK(y_for(model, floats({100, 200})) == added(6, 100 + 21 + 200));
  CHECK(workers[0].counters().weight_bytes == 12'000);
  CHECK(workers[1].counters().weight_bytes == 12'000);
}

TEST_CASE("Callbacks run here and in order, between nodes on workers", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  std::vector<std::int64_t> log;
  count_up(graph, number_input(graph, "n"), {}, {.max_iterations = 9, .name = "loop"},
           [&](Symbol count, const Symbols&) {
             note_in_log(graph, pick(graph, count), log);
             return LoopValues{};
           });
  const Model model = runtime().compile(graph, {.workers = workers.addresses(),
                                                .replicate = GENERATE(false, true),
                                                .samples = {{"n", number(2)}}});
  CHECK(log.empty());
  model.run({{"n", number(3)}});
  CHECK(log == std::vector<std::int64_t>{0, 10, 20});

  CHECK_FAILS(model.run({{"n", number(4)}}), invalid_argument,
              "in \"loop[3]/\", worker 127.0.0.1:");
  CHECK_FAILS(model.run({{"n", number(4)}}), invalid_argument,
              "Gather \"pick\": index 3 is outside");
}

TEST_CASE("What a loop that does not run would have failed at fails nothing", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  const Symbol index = number_input(graph, "index");
  const auto body = [&](Symbol, const Symbols& sum) {
    return LoopValues{.states = {graph.add(ops::Add{}, sum[0], pick(graph, index))}};
  };
  graph.output("y", count_up(graph, number_input(graph, "n"), {number(graph, 1)},
                             {.max_iterations = 9}, body)
                        .states[0]);
  const Model model = runtime().compile(graph, {.workers = workers.addresses()});
  CHECK(model.run({{"index", number(2)}, {"n", number(2)}})["y"] == number(41));
  CHECK(model.run({{"index", number(7)}, {"n", number(0)}})["y"] == number(1));
}

TEST_CASE("A pipeline's stages can each have their own worker", "[cluster]") {
  const Workers workers(2);
  const auto on = [&](std::size_t worker, const char* field) {
    return stages::Infer{
        .model = {graph_of(shared_op("Pid")), {.workers = {workers[worker].address()}}},
        .fields = {{"y", field}},
        .keep = {"x"}};
  };
  stages::Infer second = on(1, "second");
  second.keep = {"first"};
  const Pipeline pipeline(runtime(), {{"first", on(0, "first")}, {"second", second}});
  const Outputs pids = pipeline.submit({{"x", floats({1})}}).wait();
  CHECK(pids["first"] == number(workers[0].pid()));
  CHECK(pids["second"] == number(workers[1].pid()));
}

TEST_CASE("Requests go to the replica that has least to do", "[cluster]") {
  const Workers workers(2);
  Graph graph;
  const Symbol x = graph.input("x", DType::float32, {1});
  const Symbols slow = graph.cond(
      x, [&] { return Symbols{graph.add(shared_op("Nap", {{"ms", "600000"}}), x)}; },
      [&] { return Symbols{x}; });
  graph.output("y", graph.add(shared_op("Pid"), slow[0]));
  const Model model = runtime().compile(graph, {.workers = workers.addresses(), .replicate = true});

  const Pending stuck = model.submit({{"x", floats({1})}});
  wait_until([&] { return workers[0].counters().running == 1; });
  for (int request = 0; request < 5; ++request)
    CHECK(y_for(model, floats({0})) == number(workers[1].pid()));
  stuck.cancel();
}

TEST_CASE("A trace has a process for each worker, on one clock", "[cluster]") {
  const Workers workers(2);
  const Runtime own({.threads = 1});
  const Strings at = workers.addresses();
  const Model model =
      own.compile(adder(2), {.workers = at, .pins = {{"add0", at[0]}, {"add1", at[1]}}});
  const auto trace = std::make_shared<Trace>();
  own.attach(trace);
  y_for(model, floats({1}));
  const Scratch folder;
  trace->write(folder / "trace.json");

  std::map<int, std::string> processes;
  std::map<std::string, nlohmann::json> slices;
  int arrows = 0;
  const nlohmann::json file = nlohmann::json::parse(folder.read("trace.json"));
  for (const nlohmann::json& event : file["traceEvents"]) {
    if (event["name"] == "process_name") processes[event["pid"]] = event["args"]["name"];
    if (event["ph"] == "X") slices[event["name"]] = event;
    arrows += static_cast<int>(event["ph"] == "s");
  }
  CHECK(processes[slices["add0"]["pid"]] == "worker " + at[0]);
  CHECK(processes[slices["add1"]["pid"]] == "worker " + at[1]);
  // Into and out of the request, the Remote node and each part, and from one part to the next.
  CHECK(arrows >= 9);
  CHECK(std::abs(slices["add1"]["ts"].get<double>() - slices["adder starts"]["ts"].get<double>()) <
        60e6);
}

TEST_CASE("Workers get small weights as they are, and shrink the others if asked", "[cluster]") {
  const Workers workers(1);
  constexpr std::int64_t side = 256;
  const Inputs inputs{{"x", random({2, side})}};
  const auto product = [&](const Tensor& weights) {
    Graph graph;
    const Symbol x = graph.input("x", DType::float32, {dynamic, side});
    graph.output("y", graph.add(ops::MatMul{}, x,
                                graph.add(ops::Cast{DType::float32}, graph.constant(weights))));
    return graph;
  };
  const Model halves = runtime().compile(product(random({side, side}).cast(DType::float16)),
                                         {.workers = workers.addresses()});
  check_matches_local(halves, inputs);
  CHECK(halves.placement().front().weight_bytes == 2 * side * side);

  const Graph floats = product(random({side, side}));
  CHECK(runtime()
            .compile(floats, {.workers = workers.addresses(), .weights = WeightFormat::int4})
            .run(inputs)["y"] ==
        runtime().compile(floats, {.weights = WeightFormat::int4}).run(inputs)["y"]);

  const std::filesystem::path stored = source_file("tests/decoders/stored");
  const Model decoder =
      runtime().load(stored / "genai_int4.onnx", {.workers = workers.addresses()});
  CHECK(decoder.placement().front().weight_bytes < file_size(stored / "genai_int4.onnx"));
  const NamedValues steps = read_tensors(stored / "genai_int4.npz");
  Inputs prompt;
  for (const Port& port : decoder.inputs())
    prompt.add(port.name, steps[(port.name.starts_with("past") ? "empty/" : "0/") + port.name]);
  check_matches_local(decoder, prompt);
}

}  // namespace troupe::test
