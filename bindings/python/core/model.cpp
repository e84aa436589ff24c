// Models, and their requests and streams.

#include "bindings/python/core/module.hpp"
#include "troupe/tools.hpp"

namespace troupe::python {
namespace {

using Seconds = std::optional<double>;

struct StreamHandle {
  Stream stream;
  Model model;
};

Outputs run_model(const Model& model, nb::handle given, Seconds deadline,
                  nb::handle is_cancelled = {}) {
  Inputs inputs = to_values(given, model.inputs());
  const RequestOptions options{to_duration(deadline)};
  return interruptibly([&] { return model.run(std::move(inputs), options); }, is_cancelled);
}

/// The outputs at these places, or all of them.
nb::typed<nb::list, Any> run_to_list(const Model& model, nb::handle inputs,
                                     const std::optional<std::vector<std::size_t>>& places,
                                     nb::handle is_cancelled) {
  Outputs outputs =
      run_model(model, inputs, {}, is_cancelled.is_none() ? nb::handle() : is_cancelled);
  std::vector<Value> values;
  if (places) {
    for (const std::size_t place : *places) values.push_back(outputs.value(place));
  } else {
    for (NamedValue& output : outputs) values.push_back(std::move(output.value));
  }
  outputs = {};
  nb::list list;
  for (Value& value : values) list.append(to_python(std::move(value), Access::writable));
  return list;
}

bool wait_for_request(const RequestHandle& request, Seconds timeout) {
  const std::optional<Pending> pending = request.pending;
  if (!pending || pending->done()) return true;
  return interruptibly([&] {
    if (timeout) return pending->wait_for(to_duration(*timeout));
    try {
      pending->wait();
    } catch (const Error&) {
      if (!pending->done()) throw;
    }
    return true;
  });
}

void bind_requests(nb::module_& module) {
  nb::class_<RequestHandle>(module, "Request")
      .def("wait", wait_for_request, "timeout"_a.none())
      .def("done", [](const RequestHandle& self) { return !self.pending || self.pending->done(); })
      .def("cancel",
           [](RequestHandle self) {
             if (self.pending) without_gil([&] { self.pending->cancel(); });
           })
      .def("then",
           [](const RequestHandle& self, const nb::callable& function) {
             const auto notify = as_notification(function);
             if (!self.pending) return notify();
             self.pending->then([notify](const Result&) { notify(); });
           })
      .def("take", [](RequestHandle& self) {
        Outputs outputs = self.pending.value().wait();
        self.pending.reset();
        return to_python(std::move(outputs), Access::writable);
      });

  nb::class_<StreamHandle>(module, "Stream")
      .def(
          "push",
          [](const StreamHandle& self, nb::handle given, Seconds deadline, bool may_wait) {
            Inputs inputs = to_values(given, self.model.inputs());
            const RequestOptions options{to_duration(deadline)};
            const std::optional<Pending> pending = interruptibly([&] {
              return may_wait ? self.stream.push(std::move(inputs), options)
                              : self.stream.try_push(std::move(inputs), options);
            });
            return pending ? std::optional(RequestHandle{pending}) : std::nullopt;
          },
          "inputs"_a, "deadline"_a.none(), "may_wait"_a)
      .def("drain", [](const StreamHandle& self) { interruptibly([&] { self.stream.drain(); }); });
}

void monitor_with(const Model& model, nb::handle function, const nb::dict& given) {
  MonitorOptions options;
  Options(given)
      .read("inputs", options.inputs)
      .read("pattern", options.pattern)
      .read("every", options.every)
      .finish();
  Monitor monitor;
  if (!function.is_none()) {
    monitor = [shared = share(function)](const Monitored& seen) {
      with_gil(
          [&] { call(shared, seen.path + seen.name, to_python(seen.tensor, Access::read_only)); });
    };
  }
  without_gil([&] { model.monitor(std::move(monitor), options); });
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_requests(module);
  nb::class_<Model>(module, "Model")
      .def(
          "run",
          [](const Model& self, nb::handle inputs, Seconds deadline) {
            return to_python(run_model(self, inputs, deadline), Access::writable);
          },
          "inputs"_a.none(), "deadline"_a.none())
      .def("run_to_list", run_to_list, "inputs"_a.none(), "places"_a.none(),
           "is_cancelled"_a.none())
      .def(
          "submit",
          [](const Model& self, nb::handle given, Seconds deadline) {
            Inputs inputs = to_values(given, self.inputs());
            const RequestOptions options{to_duration(deadline)};
            return RequestHandle{
                interruptibly([&] { return self.submit(std::move(inputs), options); })};
          },
          "inputs"_a.none(), "deadline"_a.none())
      .def("stream",
           [](const Model& self, std::size_t max_in_flight) {
             return StreamHandle{self.stream({max_in_flight}), self};
           })
      .def("monitor", monitor_with, "function"_a.none(), "options"_a)
      .def("placement",
           [](const Model& self) { return without_gil([&] { return self.placement(); }); })
      .def("add_worker",
           [](const Model& self, const std::string& address) {
             without_gil([&] { self.add_worker(address); });
           })
      .def("remove_worker",
           [](const Model& self, const std::string& address) {
             without_gil([&] { self.remove_worker(address); });
           })
      .def("to_dot", [](const Model& self) { return without_gil([&] { return to_dot(self); }); })
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("actors", &Model::actors, nb::rv_policy::copy)
      .def_prop_ro("device", [](const Model& self) { return to_string(self.device()); })
      .def_prop_ro("graph", &Model::graph);
}

}  // namespace troupe::python
