#include "bindings/python/core/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "bindings/python/core/values.hpp"
#include "troupe/catalog.hpp"

namespace troupe::python {

std::chrono::nanoseconds to_duration(double seconds) {
  if (std::isnan(seconds)) throw Error(ErrorCode::invalid_argument, "a time cannot be NaN");
  constexpr double centuries = 9e9;
  return std::chrono::nanoseconds(std::llround(std::clamp(seconds, -centuries, centuries) * 1e9));
}

std::optional<std::chrono::nanoseconds> to_duration(std::optional<double> seconds) {
  return seconds ? std::optional(to_duration(*seconds)) : std::nullopt;
}

Shape to_shape(const Dims& dims) {
  Shape shape;
  for (const auto& dim : dims) shape.push_back(dim.value_or(dynamic));
  return shape;
}

nb::tuple to_dims(const Shape& shape) {
  nb::list dims;
  for (const std::int64_t dim : shape) dims.append(dim == dynamic ? nb::none() : nb::cast(dim));
  return nb::tuple(dims);
}

std::size_t choose(std::string_view what, std::string_view name,
                   std::initializer_list<std::string_view> names) {
  const auto* const found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  throw Error(ErrorCode::invalid_argument,
              fmt::format("{} is {:?}, but must be one of {}", what, name,
                          fmt::join(names.begin(), names.end(), ", ")));
}

DType dtype_named(std::string_view name) {
  for (auto number = static_cast<int>(DType::float6_e3m2); number >= 0; --number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  throw Error(ErrorCode::invalid_argument, fmt::format("{:?} is none of Troupe's dtypes", name));
}

nb::object Options::get(const char* name) {
  known_.emplace_back(name);
  const nb::handle value = PyDict_GetItemString(given_.ptr(), name);
  return value.is_valid() && !value.is_none() ? nb::borrow(value) : nb::object();
}

void Options::finish() const {
  for (const auto [key, value] : given_) {
    const std::string name = nb::str(key).c_str();
    if (std::ranges::count(known_, name) > 0) continue;
    throw nb::type_error(
        fmt::format("there is no option {:?}{}", name, suggest_name(name, known_)).c_str());
  }
}

bool Options::convert(nb::handle value, std::chrono::nanoseconds& target) {
  double seconds = 0;
  if (!nb::try_cast(value, seconds)) return false;
  target = to_duration(seconds);
  return true;
}

bool Options::convert(nb::handle value, Device& target) {
  if (!nb::isinstance<nb::str>(value)) return false;
  target = Device::parse(nb::cast<std::string>(value));
  return true;
}

bool Options::convert(nb::handle value, Reference& target) {
  target = share(value);
  return PyCallable_Check(value.ptr()) != 0;
}

bool Options::convert(nb::handle value, Tensor& target) {
  target = copy_of(value);
  return true;
}

bool Options::convert(nb::handle value, NamedValues& target) {
  for (const nb::handle pair : value.attr("items")())
    target.add(nb::cast<std::string>(pair[0]), copy_of(pair[1]));
  return true;
}

void Options::refuse(const char* name, nb::handle value) {
  throw nb::type_error(
      fmt::format("the option {} cannot be {:.200}", name, nb::repr(value).c_str()).c_str());
}

CompileOptions read_compile_options(Options& options) {
  // Every request that waits for the GIL has a thread, and a crowd of them would crawl.
  CompileOptions compile{.max_blocking = 32};
  options.read("device", compile.device)
      .read("precision", compile.precision, {"f32", "tf32", "bf16", "f16"})
      .read("weights", compile.weights, {"as_stored", "f16", "int8", "int4"})
      .read("optimize", compile.optimize)
      .read("loop_window", compile.loop_window)
      .read("outputs_stay_on_device", compile.outputs_stay_on_device)
      .read("max_blocking", compile.max_blocking)
      .read("workers", compile.workers)
      .read("replicate", compile.replicate)
      .read_each("pins", compile.pins,
                 [](Options each, Pin& pin) {
                   return each.read("node", pin.node)
                       .read("worker", pin.worker)
                       .read("device", pin.device);
                 })
      .read("spread", compile.spread)
      .read("replay_effects", compile.replay_effects)
      .read("samples", compile.samples)
      .read("sample_timeout", compile.sample_timeout)
      .read("use_all_workers", compile.use_all_workers)
      .read("rebalance", compile.rebalance)
      .read("restore_residents", compile.restore_residents);
  return compile;
}

}  // namespace troupe::python
