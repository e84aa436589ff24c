#include "troupe/pipeline.hpp"

#include <cmath>

#include "bindings/python/core/module.hpp"
#include "bindings/python/core/stages.hpp"

namespace troupe::python {
namespace {

using PipelineHandle = Closable<Pipeline>;

/// The inputs of the models that read what is pushed.
struct Intake {
  std::vector<Port> ports;
};

PipelineHandle make_pipeline(const RuntimeHandle& runtime, const nb::list& described,
                             const nb::dict& given) {
  std::vector<Stage> stages;
  for (const nb::handle each : described) stages.push_back(to_stage(each));
  PipelineOptions options;
  Options(given)
      .read("result_capacity", options.results.capacity)
      .read("result_overload", options.results.overload,
            {"block", "refuse", "drop_oldest", "keep_latest"})
      .read("result_concurrency", options.result_concurrency)
      .read("max_streams", options.max_streams)
      .read("max_requests", options.max_requests)
      .read("sources", options.sources)
      .finish();
  return PipelineHandle(runtime.use([&](const Runtime& each) {
    return std::make_shared<Pipeline>(each, std::move(stages), options);
  }));
}

PipelineStream open_stream(const PipelineHandle& pipeline, const std::string& key,
                           const nb::dict& given) {
  PipelineStreamOptions options;
  Reference on_result;
  Reference on_end;
  Options(given)
      .read("on_result", on_result)
      .read("on_end", on_end)
      .read("priority", options.priority)
      .read("idle_timeout", options.idle_timeout)
      .read("ends_on_failure", options.ends_on_failure)
      .finish();
  if (on_result) {
    options.on_result = [on_result](const Delivery& done) {
      const auto time = done.timestamp ? std::optional(to_seconds(*done.timestamp)) : std::nullopt;
      with_gil([&] {
        call(on_result, done.sequence, done.stage, to_python(done.result), done.source, time);
      });
    };
  }
  if (on_end)
    options.on_end = [on_end](StreamEnd end) { with_gil([&] { call(on_end, to_string(end)); }); };
  return pipeline.use([&](const Pipeline& each) { return each.open(key, options); });
}

Timestamp to_timestamp(double seconds) {
  if (!(std::abs(seconds) < 9e9)) {
    throw Error(ErrorCode::invalid_argument, "a timestamp must be in seconds, and within 9e9 of 0");
  }
  return std::chrono::round<Timestamp>(std::chrono::duration<double>(seconds));
}

bool push_item(const PipelineStream& stream, nb::handle given, const Intake& intake,
               std::optional<double> timestamp, std::optional<double> deadline, bool may_wait) {
  Item item = to_values(given, intake.ports);
  const RequestOptions options{to_duration(deadline)};
  return interruptibly([&] {
    if (!timestamp) {
      return may_wait ? stream.push(std::move(item), options)
                      : stream.try_push(std::move(item), options);
    }
    const Timestamp time = to_timestamp(*timestamp);
    return may_wait ? stream.push_at(time, std::move(item), options)
                    : stream.try_push_at(time, std::move(item), options);
  });
}

/// Calls a method of a stream without the GIL.
template <auto method>
auto on_stream(const PipelineStream& stream) {
  return interruptibly([&] { return (stream.*method)(); });
}

void bind_pipeline_stream(nb::module_& module) {
  nb::class_<PipelineStream>(module, "PipelineStream")
      .def("push", push_item, "item"_a.none(), "intake"_a, "timestamp"_a.none(),
           "deadline"_a.none(), "may_wait"_a)
      .def("source", &PipelineStream::source)
      .def("drain", on_stream<&PipelineStream::drain>)
      .def("close", on_stream<&PipelineStream::close>)
      .def("cancel", on_stream<&PipelineStream::cancel>)
      .def("is_open", on_stream<&PipelineStream::is_open>)
      .def("wait",
           [](const PipelineStream& self) {
             return to_string(on_stream<&PipelineStream::wait>(self));
           })
      .def_prop_ro("key", &PipelineStream::key);
}

template <class Counters>
std::map<std::string, double> latency_of(const Counters& counters) {
  return {{"p50", to_seconds(counters.latency.p50)},
          {"p90", to_seconds(counters.latency.p90)},
          {"p99", to_seconds(counters.latency.p99)},
          {"max", to_seconds(counters.latency.max)}};
}

void bind_pipeline_counters(nb::module_& module) {
  record<StageCounters>(module, "StageCounters", "What a stage has done. Latencies are in seconds.")
      .def_ro("depth", &StageCounters::depth)
      .def_ro("succeeded", &StageCounters::succeeded)
      .def_ro("failed", &StageCounters::failed)
      .def_ro("dropped", &StageCounters::dropped)
      .def_ro("expired", &StageCounters::expired)
      .def_ro("cancelled", &StageCounters::cancelled)
      .def_ro("batch_sizes", &StageCounters::batch_sizes)
      .def_ro("name", &StageCounters::name)
      .def_prop_ro("latency", latency_of<StageCounters>);
  record<PathCounters>(module, "PathCounters",
                       "The results that have come one way, and their seconds from push to result.")
      .def_ro("stages", &PathCounters::stages)
      .def_ro("delivered", &PathCounters::delivered)
      .def_prop_ro("latency", latency_of<PathCounters>);
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  nb::class_<Intake>(module, "Intake").def(nb::init<std::vector<Port>>());
  bind_pipeline_stream(module);
  bind_pipeline_counters(module);
  nb::class_<PipelineHandle>(module, "Pipeline")
      .def_static("create", make_pipeline)
      .def("open", open_stream)
      .def("find",
           [](const PipelineHandle& self, const std::string& key) {
             return self.use([&](const Pipeline& each) { return each.find(key); });
           })
      .def(
          "submit",
          [](const PipelineHandle& self, nb::handle given, const Intake& intake,
             std::optional<double> deadline, int priority) {
            Item item = to_values(given, intake.ports);
            const PipelineRequestOptions options{to_duration(deadline), priority};
            return RequestHandle{self.use(
                [&](const Pipeline& each) { return each.submit(std::move(item), options); })};
          },
          "item"_a.none(), "intake"_a, "deadline"_a.none(), "priority"_a)
      .def("swap_model",
           [](const PipelineHandle& self, const std::string& stage, const Model& model,
              const nb::list& given) {
             std::vector<Item> samples;
             for (const nb::handle each : given) samples.push_back(to_values(each, model.inputs()));
             self.use([&](const Pipeline& each) { each.swap_model(stage, model, samples); });
           })
      .def("counters",
           [](const PipelineHandle& self) { return self.use(std::mem_fn(&Pipeline::counters)); })
      .def("path_counters",
           [](const PipelineHandle& self) {
             return self.use(std::mem_fn(&Pipeline::path_counters));
           })
      .def("to_dot",
           [](const PipelineHandle& self) {
             return self.use([](const Pipeline& each) { return to_dot(each); });
           })
      .def("reset_counters",
           [](const PipelineHandle& self) { self.use(std::mem_fn(&Pipeline::reset_counters)); })
      .def("finish",
           [](const PipelineHandle& self) { self.use(std::mem_fn(&Pipeline::close_and_wait)); })
      .def("is_closed", &PipelineHandle::is_closed)
      .def("close", &PipelineHandle::close);
}

}  // namespace troupe::python
