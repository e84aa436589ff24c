#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/training/models.hpp"

namespace troupe::test {
namespace {

constexpr Layers all_layers{.batch_norm = true, .dropout = true, .table = true};

Trainer fresh_trainer(std::uint64_t seed = 3) {
  return {runtime(), classifier(all_layers), {.optimizer = Adam{0.01F}, .seed = seed}};
}

/// While it lasts, a file cannot grow past `bytes`, and a write that tries has `reaction`.
class SizeLimit {
 public:
  SizeLimit(rlim_t bytes, void (*reaction)(int)) : old_reaction_(std::signal(SIGXFSZ, reaction)) {
    getrlimit(RLIMIT_FSIZE, &old_limit_);
    const rlimit limit{bytes, old_limit_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;
  ~SizeLimit() {
    setrlimit(RLIMIT_FSIZE, &old_limit_);
    std::ignore = std::signal(SIGXFSZ, old_reaction_);
  }

 private:
  rlimit old_limit_{};
  void (*old_reaction_)(int);
};

}  // namespace

TEST_CASE("A resumed run equals an unbroken one", "[checkpoints]") {
  const Scratch scratch;
  const Trainer unbroken = fresh_trainer();
  train_until(unbroken, 5, all_layers);
  unbroken.set_learning_rate(0.003F);
  unbroken.save(scratch / "run.safetensors");
  const Trainer resumed = fresh_trainer(99);
  resumed.restore(scratch / "run.safetensors");
  CHECK(resumed.steps() == 5);
  CHECK(train_until(resumed, 12, all_layers) == train_until(unbroken, 12, all_layers));
  check_same_weights(resumed.weights(), unbroken.weights());
}

TEST_CASE("A checkpoint holds the states of custom operators", "[checkpoints][custom]") {
  const ops::Custom counts =
      custom({.auxiliary_states = {"count"},
              .forward =
                  [](ForwardCall& call) {
                    call.output().assign(times(call.argument(), ++call.state().edit<float>()[0]));
                  },
              .backward = [](BackwardCall& call) { call.gradient().assign(floats({0})); }});
  Graph graph;
  graph.output("loss", graph.add(counts, graph.constant(floats({1}), "w"),
                                 graph.constant(floats({10}), "count")));
  const Scratch scratch;
  const Trainer first(runtime(), graph);
  CHECK(first.step({})[0] == floats({11}));
  first.save(scratch / "run");
  const Trainer second(runtime(), graph);
  second.restore(scratch / "run");
  CHECK(second.step({})[0] == floats({12}));
}

TEST_CASE("A checkpoint that does not fit names the tensor, and changes nothing", "[checkpoints]") {
  const Scratch scratch;
  const Trainer saver = fresh_trainer();
  train_until(saver, 3, all_layers);
  saver.save(scratch / "good");
  const TensorFile good = read_safetensors(scratch / "good");
  const Trainer trainer = fresh_trainer();
  const auto restore_edited = [&](const std::function<void(TensorFile&)>& edit) {
    TensorFile edited = good;
    edit(edited);
    write_safetensors(scratch / "bad", edited);
    trainer.restore(scratch / "bad");
  };
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.tensors.end()[-1].value = floats({1}); }),
              invalid_argument, "tensor \"table\" is float32[1], but must be float32[50, 16]");
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.tensors.end()[-1].name = "other"; }),
              invalid_argument, "lacks the tensor \"table\"");
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.tensors.add("more", floats({1})); }),
              invalid_argument, "\"more\", which the trainer lacks");
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.metadata["optimizer"] = "sgd"; }),
              invalid_argument, "its optimiser is \"sgd\"");
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.metadata["steps"] = "-4"; }),
              invalid_argument, "steps cannot be \"-4\"");
  CHECK_FAILS(restore_edited([](TensorFile& file) { file.metadata["troupe_checkpoint"] = "2"; }),
              unsupported, "version 2");

  const std::string whole = scratch.read("good");
  CHECK_FAILS(trainer.restore(scratch.write("cut", whole.substr(0, whole.size() - 4))),
              invalid_argument, "tensor \"optimizer/variance/head.bias\": the file is truncated");
  for (std::size_t size = 0; size < whole.size(); size += 97) {
    CHECK_THROWS_AS(trainer.restore(scratch.write("cut", whole.substr(0, size))), Error);
  }
  CHECK(trainer.steps() == 0);
  check_same_weights(trainer.weights(), fresh_trainer().weights());
}

TEST_CASE("A full disk or a kill during a save leaves the old checkpoint whole", "[checkpoints]") {
  const Scratch scratch;
  const Trainer trainer = fresh_trainer();
  trainer.save(scratch / "run");
  const std::string old = scratch.read("run");
  train_until(trainer, 1, all_layers);
  {
    const SizeLimit limit(old.size() / 2, SIG_IGN);
    CHECK_FAILS(trainer.save(scratch / "run"), io, "File too large");
  }
  CHECK(std::distance(std::filesystem::directory_iterator(scratch / ""), {}) == 1);

  const pid_t child = fork();
  if (child == 0) {
    const SizeLimit limit(old.size() / 2, [](int) { std::ignore = raise(SIGKILL); });
    trainer.save(scratch / "run");
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WTERMSIG(status) == SIGKILL);
  CHECK(scratch.read("run") == old);
}

TEST_CASE("A checkpoint in version 1 of the format opens", "[checkpoints][formats]") {
  Graph graph;
  const Symbol w = graph.constant(floats({0, 0}), "w");
  graph.output("loss", graph.add(ops::ReduceSum{},
                                 graph.add(ops::Mul{}, w, graph.constant(floats({2, -4})))));
  const Trainer trainer(runtime(), graph, {.optimizer = Sgd{.momentum = 0.5}});
  // It was saved after one step at the rate 0.25, from w = {1, 1}.
  trainer.restore(stored_file("checkpoint_1.safetensors"));
  CHECK(trainer.steps() == 1);
  CHECK(trainer.weights()["w"] == floats({0.5, 2}));
  trainer.step({});
  CHECK(trainer.weights()["w"] == floats({-0.25, 3.5}));
}

TEST_CASE("A checkpoint and a model are not taken for each other", "[checkpoints]") {
  Graph graph;
  graph.output("loss", graph.add(ops::ReduceSum{}, graph.constant(floats({1}), "w")));
  CHECK_FAILS(Trainer(runtime(), graph, {.clip_gradient = 0}), invalid_argument,
              "clip_gradient is 0, but must be positive");
  const Scratch folder;
  const Trainer trainer(runtime(), graph);
  CHECK_FAILS(trainer.save(folder / "m.onnx"), invalid_argument, "a checkpoint is not ONNX");
  trainer.save(folder / "m.safetensors");
  CHECK_FAILS(Graph::load(folder / "m.safetensors"), invalid_argument, "holds only tensors");
}

TEST_CASE("A safetensors file keeps its tensors and its notes", "[formats]") {
  const Scratch scratch;
  const TensorFile written{{{"a \"b\"\n", floats({2, 1}, {1, 2}).cast(DType::bfloat16)},
                            {"empty", Tensor::zeros(DType::int8, {0, 3})},
                            {"flag", Tensor::scalar(true)}},
                           {{"näme", "</x>"}}};
  write_safetensors(scratch / "file", written);
  const TensorFile read = read_safetensors(scratch / "file");
  CHECK(read.metadata == written.metadata);
  for (const auto& [name, value] : written.tensors) CHECK(read.tensors[name] == value.tensor());
}

TEST_CASE("A step that fails leaves the states of custom operators as they were",
          "[trainer][custom]") {
  const auto count = [](ForwardCall& call) {
    call.output().assign(floats({++call.state().edit<float>()[0]}));
    if (call.argument().item<float>() < 0) throw std::runtime_error("a bad batch");
  };
  Graph graph;
  graph.output("loss", graph.add(ops::Neg{}, graph.constant(floats({1}), "weight")));
  graph.output("count",
               graph.add(custom({.auxiliary_states = {"count"}, .forward = count}),
                         graph.input("x", DType::float32, {1}), graph.constant(floats({0}))));
  const Trainer trainer(runtime(), graph);
  CHECK(trainer.step({{"x", floats({1})}})["count"] == floats({1}));
  CHECK_FAILS(trainer.step({{"x", floats({-1})}}), custom_failed, "a bad batch");
  CHECK(trainer.step({{"x", floats({1})}})["count"] == floats({2}));
}

}  // namespace troupe::test
