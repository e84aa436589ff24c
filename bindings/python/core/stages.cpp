#include "bindings/python/core/stages.hpp"

#include "bindings/python/core/options.hpp"
#include "bindings/python/core/values.hpp"

namespace troupe::python {
namespace {

/// The application's function, and the inputs of the models that read what it gives.
struct StageFunction {
  Item to_item(nb::handle result) const { return to_values(result, *ports); }

  /// Emits what `iterable` yields. It lets go of the GIL around each, since emitting may wait.
  void emit_all(const Reference& iterable, Emitter& out) const {
    const Reference next = with_gil(
        [&] { return share(from_package("stages", "_stepper")(nb::handle(iterable.get()))); });
    const auto step = [&] {
      const nb::object item = call(next);
      return item.is_none() ? std::nullopt : std::optional(to_item(item));
    };
    while (auto item = with_gil(step)) out.emit(*std::move(item));
  }

  Reference function;
  std::shared_ptr<const std::vector<Port>> ports;
};

Reference call_on_item(const Reference& function, const Item& item) {
  return with_gil([&] { return share(call(function, to_python(item, Access::read_only))); });
}

class Processor final : public StreamProcessor {
 public:
  Processor(const StageFunction& stage, const std::string& key) : stage_(stage) {
    with_gil([&] {
      const nb::object object = call(stage.function, key);
      process_ = share(object.attr("process"));
      if (nb::hasattr(object, "flush")) flush_ = share(object.attr("flush"));
    });
  }

  void process(const Item& item, Emitter& out) override {
    stage_.emit_all(call_on_item(process_, item), out);
  }
  void flush(Emitter& out) override {
    if (flush_) stage_.emit_all(with_gil([&] { return share(call(flush_)); }), out);
  }

 private:
  StageFunction stage_;
  Reference process_;
  Reference flush_;
};

decltype(Stage::work) function_work(std::string_view kind, Options& options) {
  StageFunction stage;
  std::vector<Port> ports;
  options.read("function", stage.function).read("ports", ports);
  if (!stage.function) throw nb::type_error("a stage needs a function");
  stage.ports = std::make_shared<std::vector<Port>>(std::move(ports));
  if (kind == "Map") {
    return stages::Map{[stage](const Item& item) {
      return with_gil(
          [&] { return stage.to_item(call(stage.function, to_python(item, Access::read_only))); });
    }};
  }
  if (kind == "Expand") {
    return stages::Expand{[stage](const Item& item, Emitter& out) {
      stage.emit_all(call_on_item(stage.function, item), out);
    }};
  }
  if (kind == "Route") {
    return stages::Route{[stage](const Item& item) {
      return with_gil([&] {
        const nb::object name = call(stage.function, to_python(item, Access::read_only));
        if (!nb::isinstance<nb::str>(name))
          throw nb::type_error("a route must return a stage's name");
        return nb::cast<std::string>(name);
      });
    }};
  }
  if (kind == "PerStream") {
    return stages::PerStream{
        [stage](const std::string& key) { return std::make_unique<Processor>(stage, key); }};
  }
  return stages::Gather{[stage](const Item& origin, const std::vector<Result>& results) {
    return with_gil([&] {
      nb::list parts;
      for (const Result& result : results) parts.append(to_python(result));
      return stage.to_item(call(stage.function, to_python(origin, Access::read_only), parts));
    });
  }};
}

Batching to_batching(Options options) {
  Batching batching;
  options.read("max_size", batching.max_size)
      .read("max_wait", batching.max_wait)
      .read("axes", batching.axes)
      .read("buckets", batching.buckets)
      .read_each("padding", batching.padding,
                 [](Options each, Padding& padding) {
                   return each.read("name", padding.name)
                       .read("axis", padding.axis)
                       .read("value", padding.value);
                 })
      .finish();
  return batching;
}

TimeJoin to_time_join(Options options) {
  TimeJoin join;
  options.read("match", join.match, {"nearest", "latest"})
      .read("tolerance", join.tolerance)
      .read("max_wait", join.max_wait)
      .read("capacity", join.capacity)
      .finish();
  return join;
}

stages::Infer model_work(Options& options) {
  stages::Infer infer{.model = nb::cast<Model>(options.get("model"))};
  options.read("constants", infer.constants)
      .read("fields", infer.fields)
      .read("keep", infer.keep)
      .read("shares_state", infer.shares_state)
      .read_each("feedback", infer.feedback, [](Options each, Feedback& feedback) {
        return each.read("output", feedback.output)
            .read("input", feedback.input)
            .read("initial", feedback.initial);
      });
  if (const nb::object batching = options.get("batching"); batching.is_valid())
    infer.batching = to_batching(Options(batching));
  return infer;
}

}  // namespace

Stage to_stage(nb::handle described) {
  Options options(described);
  std::string kind;
  options.read("kind", kind);
  const bool is_model = kind == "Infer";
  // Python lets go of the GIL at any time, so a function never has a compute slot.
  Stage stage{.name = {},
              .work = is_model ? model_work(options) : function_work(kind, options),
              .blocks = !is_model};
  if (const nb::object join = options.get("by_time"); join.is_valid())
    stage.by_time = to_time_join(Options(join));
  options.read("name", stage.name)
      .read("reads", stage.from)
      .read("capacity", stage.channel.capacity)
      .read("overload", stage.channel.overload, {"block", "refuse", "drop_oldest", "keep_latest"})
      .read("concurrency", stage.concurrency)
      .read("every", stage.every)
      .finish();
  return stage;
}

}  // namespace troupe::python
