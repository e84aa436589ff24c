#include "cli/console.hpp"
#include "cli/inputs.hpp"
#include "cli/tracing.hpp"
#include "troupe/files.hpp"
#include "troupe/tools.hpp"

namespace troupe::cli {
namespace {

/// A sequence becomes a file for each of its tensors, and a sparse tensor one for each part.
void write_output(const std::filesystem::path& folder, std::size_t index, const Value& value) {
  if (value.is_tensor()) write_npy(folder / fmt::format("output_{}.npy", index), value.tensor());
  if (value.is_sparse()) {
    const SparseTensor& sparse = value.sparse();
    for (const auto& [name, part] :
         {std::pair("data", sparse.data()), std::pair("indices", sparse.indices()),
          std::pair("indptr", sparse.indptr())}) {
      if (part) write_npy(folder / fmt::format("output_{}_{}.npy", index, name), part);
    }
  }
  if (value.kind() != Value::Kind::sequence) return;
  for (std::size_t part = 0; part < value.sequence().size(); ++part) {
    write_npy(folder / fmt::format("output_{}_{}.npy", index, part), value.sequence()[part]);
  }
}

void watch_for_non_finite(const Model& model, const Inputs& inputs) {
  for (const auto& [name, value] : inputs) {
    try {
      if (value.is_tensor()) check_finite({name, value.tensor(), true});
    } catch (const Error& error) {
      fmt::println(stderr, "note: before any node runs, {}", error.what());
    }
  }
  model.monitor(check_finite);
}

}  // namespace

void run(const Settings& settings, const RunArguments& arguments) {
  const Runtime runtime(settings.runtime);
  Loaded loaded =
      load_with_inputs(runtime, arguments.model, settings, settings.compile,
                       [&](const auto& ports) { return read_inputs(ports, arguments.inputs); });
  const Model& model = loaded.model;
  Inputs& inputs = loaded.inputs;
  if (std::error_code error;
      arguments.output_dir && (create_directories(*arguments.output_dir, error), error)) {
    fail("cannot make the folder {}: {}", arguments.output_dir->string(), error.message());
  }

  if (arguments.check_finite) watch_for_non_finite(model, inputs);
  Outputs outputs;
  traced(runtime, settings, [&] { outputs = model.run(std::move(inputs), settings.request); });

  std::size_t index = 0;
  for (const auto& [name, value] : outputs) {
    if (arguments.output_dir) write_output(*arguments.output_dir, index++, value);
    print_line("{}: {}", printable(name),
               value.is_tensor() ? to_string(value.tensor()) : to_string(Type::of(value)));
  }
}

}  // namespace troupe::cli
