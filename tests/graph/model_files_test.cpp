// What happens to a model's files after it is loaded, and what saving does to those of others.

#include <fmt/format.h>
#include <onnx/onnx-data.pb.h>
#include <onnx/onnx_pb.h>

#include "tests/cluster/workers.hpp"
#include "troupe/tools.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

/// A model that picks from a table of bytes, which is external data.
std::string table_model(std::size_t size, const std::string& location, int offset = 0) {
  return onnx_model(fmt::format(
      R"(g (int64[n] ids) => (int8[n] y) <int8[{}] w = ["location": "{}", "offset": "{}"]> {{
           y = Gather(w, ids)
         }})",
      size, location, offset));
}

int last_in_table(const Model& model) {
  return model.run({{"ids", integers({-1})}})["y"].cast(DType::int32).item<std::int32_t>();
}

/// Such a model with a table of 1 MiB, whose bytes are all 7.
struct StoredTable : Scratch {
  static constexpr std::size_t length = 1 << 20;

  /// It is saved again under `name`, unless that is the name of its external data.
  explicit StoredTable(const std::string& name = "w.bin") : holder(name) {
    write("w.bin", std::string(length, '\7'));
    if (name != "w.bin") {
      Graph::load(model).save(*this / name);
      model = *this / name;
    }
    original = read(holder);
  }

  /// As `cp` does, with a new modification time.
  void overwrite(const std::string& bytes) const {
    const auto time = last_write_time(*this / holder);
    last_write_time(write(holder, bytes), time + std::chrono::hours(1));
  }
  /// One weight changes, and neither the file's size nor its modification time does.
  void tamper() const {
    const auto time = last_write_time(*this / holder);
    std::string bytes = original;
    bytes[bytes.size() / 2] = 8;
    last_write_time(write(holder, bytes), time);
  }

  fs::path model = write("m.onnx", table_model(length, "w.bin"));
  /// The file that has the weights.
  std::string holder;
  std::string original;
};

}  // namespace

TEST_CASE("A loaded model is not affected by what is done to its files", "[files]") {
  const StoredTable table(GENERATE("w.bin", "inside.onnx", "m.troupe"));
  const Model model = GENERATE(false, true) ? runtime().load(table.model)
                                            : runtime().compile(Graph::load(table.model));
  table.overwrite(std::string(table.original.size(), '\1'));
  CHECK(last_in_table(model) == 7);
  table.overwrite("");
  CHECK(last_in_table(model) == 7);
}

TEST_CASE("Weights that are read again are judged by their contents", "[files]") {
  const StoredTable table(GENERATE("w.bin", "inside.onnx", "m.troupe"));
  const Graph graph = Graph::load(table.model);
  const Model model = runtime().load(table.model);
  const auto check_reads = [&] {
    CHECK(last_in_table(runtime().compile(graph)) == 7);
    model.monitor(check_finite);
    CHECK(last_in_table(model) == 7);
    model.monitor({});
  };

  SECTION("the same bytes, written later") {
    table.overwrite(table.original);
    check_reads();
  }
  SECTION("no name any more") {
    remove(table / table.holder);
    check_reads();
  }
  SECTION("other bytes, until a good copy takes the name") {
    table.tamper();
    CHECK_FAILS(runtime().compile(graph), io, "its weights have changed");
    CHECK_FAILS(model.monitor(check_finite), io, "its weights have changed");
    CHECK_FAILS(graph.save(table / "copy.onnx"), io, "its weights have changed");
    CHECK(last_in_table(model) == 7);
    rename(table.write("good", table.original), table / table.holder);
    check_reads();
  }
}

TEST_CASE("A weight that compiling did not need is judged by its contents too", "[files]") {
  const StoredTable table;
  const Model model = runtime().load(table.write("unused.onnx", onnx_model(R"(
    g (int64[n] ids) => (int64[n] z) <int8[1000] w = ["location": "w.bin"]> {
      y = Gather(w, ids)
      z = Neg(ids)
    })")));
  table.overwrite(table.original);
  CHECK(last_in_table(runtime().compile(model.graph().extract({"y"}))) == 7);
}

TEST_CASE("A new worker gets the weights unless they differ", "[files][cluster]") {
  const StoredTable table;
  Workers workers(1);
  const Runtime own = impatient_runtime();
  const Model model = own.load(table.model, {.workers = workers.addresses()});
  const auto replace_worker = [&] {
    workers[0].kill();
    wait_until([&] { return model.placement().empty(); });
    workers[0].restart();
  };

  table.overwrite(table.original);
  replace_worker();
  wait_until([&] { return !model.placement().empty(); });
  CHECK(last_in_table(model) == 7);

  table.tamper();
  replace_worker();
  wait_until([&] {
    try {
      last_in_table(model);
    } catch (const Error& error) {
      // It is `no_worker` until the new one is found.
      return error.code() != ErrorCode::no_worker;
    }
    return true;
  });
  CHECK_FAILS(last_in_table(model), io, "w.bin: its weights have changed");
}

TEST_CASE("A save leaves alone the data file that a renamed model reads", "[files]") {
  // Just too large for one file. It is a hole, which takes no room until it is saved.
  constexpr std::size_t size = (std::size_t{1900} << 20) + 1;
  const Scratch folder;
  if (space(folder / "").available < 2 * size) SKIP("the temporary folder has less than 4 GB free");
  const fs::path data = folder.write("m.onnx.data", "\1\2\3");
  resize_file(data, size + 2);
  permissions(data, fs::perms::owner_read | fs::perms::owner_write);
  const fs::path backup = folder.write("backup.onnx", table_model(size, "m.onnx.data", 2));
  const auto first_of = [](const fs::path& path) {
    const Model model = runtime().compile(Graph::load(path, {.map_weights = true}));
    return model.run({{"ids", integers({0})}})["y"].item<std::int8_t>();
  };

  Graph::load(backup, {.map_weights = true}).save(folder / "m.onnx");
  CHECK(file_size(data) == size + 2);
  CHECK(first_of(backup) == 3);
  CHECK(first_of(folder / "m.onnx") == 3);
  CHECK(status(folder / "m.onnx.1.data").permissions() == status(data).permissions());
  CHECK(std::distance(fs::directory_iterator(folder / ""), {}) == 4);
}

TEST_CASE("External data may be among the blobs of a Hugging Face cache, and nowhere else",
          "[files]") {
  const Scratch cache;
  const auto link = [&](const std::string& name, const std::string& target) {
    create_directories((cache / name).parent_path());
    remove(cache / name);
    fs::create_symlink(target, cache / name);
    return cache / name;
  };
  const std::string repository = "hub/models--owner--name/";
  const std::string model_bytes = table_model(100, "w.bin");
  if (GENERATE(false, true)) {
    cache.write("hub/blobs/aa/aa01", model_bytes);
    link(repository + "blobs/model", "../../blobs/aa/aa01");
  } else {
    cache.write(repository + "blobs/model", model_bytes);
  }
  const fs::path model = link(repository + "snapshots/1/onnx/m.onnx", "../../../blobs/model");
  const fs::path data = link(repository + "snapshots/1/onnx/w.bin", "../../../blobs/data");

  cache.write(repository + "blobs/data", std::string(100, '\5'));
  CHECK(last_in_table(runtime().load(model)) == 5);
  cache.write("hub/blobs/bb/bb02", std::string(100, '\6'));
  link(repository + "blobs/data", "../../blobs/bb/bb02");
  CHECK(last_in_table(runtime().load(model)) == 6);
  link("project/w.bin", data);
  CHECK(last_in_table(runtime().load(link("project/m.onnx", model))) == 6);

  for (const char* const elsewhere :
       {"token", "hub/secret", "hub/models--owner--other/blobs/data", "other/blobs/bb/bb02"}) {
    link(repository + "blobs/data", cache.write(elsewhere, std::string(100, '\7')));
    CHECK_FAILS(runtime().load(model), invalid_model, "outside the model's folder");
  }
}

TEST_CASE("What a model says about itself is saved with it", "[files]") {
  onnx::ModelProto written;
  REQUIRE(written.ParseFromString(
      onnx_model("net (float[n] x) => (float[n] y) <float[1] w = {2}> { [scale] y = Mul(x, w) }")));
  int count = 0;
  const auto describe = [&](auto& part) {
    part.set_doc_string("text " + std::to_string(++count));
    onnx::StringStringEntryProto& entry = *part.add_metadata_props();
    entry.set_key("names");
    entry.set_value(std::to_string(count));
  };
  onnx::GraphProto& graph = *written.mutable_graph();
  describe(written);
  describe(graph);
  describe(*graph.mutable_input(0));
  describe(*graph.mutable_output(0));
  describe(*graph.mutable_initializer(0));
  describe(*graph.mutable_node(0));
  written.set_domain("org.example");
  written.set_model_version(3);
  onnx::TypeProto& type = *graph.mutable_input(0)->mutable_type();
  type.set_denotation("AUDIO");
  type.mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_denotation("DATA_TIME");

  const Scratch folder;
  const fs::path between = folder / GENERATE("between.onnx", "between.troupe");
  Graph::load(folder.write("m.onnx", written.SerializeAsString())).extract({"y"}).save(between);
  runtime().compile(Graph::load(between)).graph().save(folder / "saved.onnx");
  onnx::ModelProto saved;
  REQUIRE(saved.ParseFromString(folder.read("saved.onnx")));
  for (onnx::ModelProto* const model : {&written, &saved}) {
    model->clear_producer_name();
    model->clear_ir_version();
    model->clear_opset_import();
    model->mutable_graph()->mutable_node(0)->clear_domain();
  }
  CHECK(saved.SerializeAsString() == written.SerializeAsString());
}

TEST_CASE("A .pb file for an optional may hold an optional or the value itself", "[files]") {
  const Scratch folder;
  const auto read = [&](const std::string& bytes, Value::Kind kind) {
    return read_onnx_value(folder.write("x.pb", bytes), {.kind = kind, .optional = true});
  };
  using enum Value::Kind;
  for (const Tensor& given :
       {floats({2, 1}, {3, 4}), Tensor::scalar(5.0F), random({0}), integers({6})}) {
    const std::string bytes = onnx_tensor(given);
    CHECK(read(bytes, tensor).tensor() == given);

    onnx::OptionalProto optional;
    optional.set_elem_type(onnx::OptionalProto::TENSOR);
    CHECK(read(optional.SerializeAsString(), tensor).kind() == none);
    REQUIRE(optional.mutable_tensor_value()->ParseFromString(bytes));
    CHECK(read(optional.SerializeAsString(), tensor).tensor() == given);

    onnx::SequenceProto list;
    list.set_elem_type(onnx::SequenceProto::TENSOR);
    *list.add_tensor_values() = optional.tensor_value();
    *list.add_tensor_values() = optional.tensor_value();
    CHECK(read(list.SerializeAsString(), sequence).sequence() == std::vector{given, given});
    CHECK_FAILS(read(bytes, sequence), invalid_argument, "not a sequence of tensors");
  }
}

}  // namespace troupe::test
