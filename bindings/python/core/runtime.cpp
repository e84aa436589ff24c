// Runtimes, their traces, and workers.

#include "bindings/python/core/module.hpp"
#include "troupe/tools.hpp"
#include "troupe/worker.hpp"

namespace troupe::python {
namespace {

using WorkerHandle = Closable<Worker>;

struct TraceHandle {
  std::shared_ptr<Trace> trace;
  ObserverHandle attachment;
};

RuntimeHandle make_runtime(const nb::dict& given) {
  RuntimeOptions options;
  Options(given)
      .read("threads", options.threads)
      .read("cpus", options.cpus)
      .read("memory_limit", options.memory_limit)
      .read("synchronous", options.synchronous)
      .read("queue_limit", options.queue_limit)
      .read("tls", options.network.tls)
      .read("insecure", options.network.insecure)
      .read("patience", options.network.patience)
      .read_each("cpu_devices", options.cpu_devices,
                 [](Options each, CpuDeviceOptions& device) {
                   return each.read("threads", device.threads)
                       .read("cpus", device.cpus)
                       .read("memory_limit", device.memory_limit);
                 })
      .finish();
  return RuntimeHandle(without_gil([&] { return std::make_shared<Runtime>(options); }));
}

CompileOptions only_compile_options(const nb::dict& given) {
  Options options(given);
  CompileOptions compile = read_compile_options(options);
  options.finish();
  return compile;
}

WorkerHandle make_worker(const RuntimeHandle& runtime, const std::string& address,
                         const nb::dict& given) {
  WorkerOptions options;
  Options(given)
      .read("weight_limit", options.weight_limit)
      .read("cache_limit", options.cache_limit)
      .read("max_connections", options.max_connections)
      .finish();
  return WorkerHandle(runtime.use(
      [&](const Runtime& each) { return std::make_shared<Worker>(each, address, options); }));
}

void bind_worker(nb::module_& module) {
  record<WorkerCounters>(module, "WorkerCounters", "What a worker holds now, and has done.")
      .def_ro("connections", &WorkerCounters::connections)
      .def_ro("parts", &WorkerCounters::parts)
      .def_ro("running", &WorkerCounters::running)
      .def_ro("weight_bytes", &WorkerCounters::weight_bytes)
      .def_ro("cached_bytes", &WorkerCounters::cached_bytes)
      .def_ro("requests", &WorkerCounters::requests)
      .def_ro("received_weight_bytes", &WorkerCounters::received_weight_bytes)
      .def_ro("received_bytes", &WorkerCounters::received_bytes)
      .def_ro("sent_bytes", &WorkerCounters::sent_bytes)
      .def_ro("resident_bytes", &WorkerCounters::resident_bytes);
  nb::class_<WorkerHandle>(module, "Worker")
      .def_static("listen", make_worker)
      .def("address",
           [](const WorkerHandle& self) {
             return self.use([](const Worker& worker) { return worker.address(); });
           })
      .def("counters",
           [](const WorkerHandle& self) { return self.use(std::mem_fn(&Worker::counters)); })
      .def("drain",
           [](const WorkerHandle& self, double timeout) {
             return self.use(
                 [&](const Worker& worker) { return worker.drain(to_duration(timeout)); });
           })
      .def("close", &WorkerHandle::close);
  module.def("make_certificates", [](const std::filesystem::path& folder,
                                     const std::filesystem::path& authority, std::int64_t seconds) {
    without_gil([&] { make_certificates(folder, {authority, std::chrono::seconds(seconds)}); });
  });
}

}  // namespace

void bind_runtime(nb::module_& module) {
  record<RuntimeCounters>(module, "RuntimeCounters",
                          "A runtime's requests, and its memory in bytes.")
      .def_ro("requests_in_flight", &RuntimeCounters::requests_in_flight)
      .def_ro("requests_succeeded", &RuntimeCounters::requests_succeeded)
      .def_ro("requests_failed", &RuntimeCounters::requests_failed)
      .def_ro("memory_in_use", &RuntimeCounters::memory_in_use)
      .def_ro("memory_idle", &RuntimeCounters::memory_idle)
      .def_ro("peak_memory", &RuntimeCounters::peak_memory)
      .def_ro("memory_limit", &RuntimeCounters::memory_limit)
      .def_ro("shared_products", &RuntimeCounters::shared_products)
      .def_ro("shared_rows", &RuntimeCounters::shared_rows)
      .def_ro("slow_paths", &RuntimeCounters::slow_paths);
  nb::class_<TraceHandle>(module, "Trace")
      .def("write", [](const TraceHandle& self, const std::filesystem::path& path) {
        without_gil([&] { self.trace->write(path); });
      });

  nb::class_<RuntimeHandle>(module, "Runtime")
      .def_static("create", make_runtime)
      .def("load",
           [](const RuntimeHandle& self, const std::filesystem::path& path, const nb::dict& given) {
             const CompileOptions options = only_compile_options(given);
             return self.use([&](const Runtime& runtime) { return runtime.load(path, options); });
           })
      .def("compile",
           [](const RuntimeHandle& self, const Graph& graph, const nb::dict& given) {
             const CompileOptions options = only_compile_options(given);
             return self.use(
                 [&](const Runtime& runtime) { return runtime.compile(graph, options); });
           })
      .def("transfer",
           [](const RuntimeHandle& self, nb::handle array, std::string_view device) {
             Tensor tensor = to_tensor(array);
             tensor = self.use([&](const Runtime& runtime) {
               return runtime.transfer(tensor, Device::parse(device));
             });
             return to_python(std::move(tensor), Access::writable);
           })
      .def("threads",
           [](const RuntimeHandle& self) { return self.use(std::mem_fn(&Runtime::threads)); })
      .def(
          "counters",
          [](const RuntimeHandle& self, const std::optional<std::string>& device) {
            return self.use([&](const Runtime& runtime) {
              return device ? runtime.counters(Device::parse(*device)) : runtime.counters();
            });
          },
          "device"_a.none())
      .def("begin_trace",
           [](const RuntimeHandle& self) {
             const auto trace = std::make_shared<Trace>();
             return TraceHandle{
                 trace, self.use([&](const Runtime& runtime) { return runtime.attach(trace); })};
           })
      .def("end_trace",
           [](const RuntimeHandle& self, const TraceHandle& trace) {
             self.use([&](const Runtime& runtime) { runtime.detach(trace.attachment); });
           })
      .def("is_closed", &RuntimeHandle::is_closed)
      .def("close", &RuntimeHandle::close);
  bind_worker(module);
}

}  // namespace troupe::python
