#pragma once

// Operators of the application's own.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "troupe/event.hpp"
#include "troupe/graph.hpp"

namespace troupe {

namespace kernels {
class CustomFiring;
}

/// Where a custom operator puts an output, a gradient or a state. It is contiguous.
class Destination {
 public:
  WriteRequest request() const { return request_; }
  DType dtype() const { return type_->dtype; }
  /// False if inference left it open, until `allocate` or `assign` settles it. `shape` then throws.
  bool has_shape() const;
  const Shape& shape() const;

  /// Settles a shape that depends on the data. Throws unless it agrees with what was inferred.
  void allocate(const Shape& shape);

  /// The elements, on the CPU. Nothing checks that what is done with them obeys the request.
  template <Element T>
  std::span<T> edit() {
    return {static_cast<T*>(writable(dtype_of<T>)), static_cast<std::size_t>(tensor_.size())};
  }
  /// Where the first element is, in the memory of the call's device.
  void* address();

  /// Does with `source` what the request says, on the CPU. Throws if its dtype or shape is wrong.
  void assign(Tensor source);
  /// The only way to write a destination that is sparse.
  void assign(const SparseTensor& source);

 private:
  friend class kernels::CustomFiring;

  void* writable(DType dtype);
  void assign_in_general(const Tensor& source);
  void require_fit(DType dtype, const Shape& shape) const;

  kernels::CustomFiring* firing_ = nullptr;
  const std::string* name_ = nullptr;
  const Type* type_ = nullptr;
  WriteRequest request_ = WriteRequest::write;
  Tensor tensor_;
  Value sparse_;
  bool is_touched_ = false;
};

/// What forward and backward calls share. A call, and all that it gives, lasts until it finishes.
class CustomCall {
 public:
  /// Contiguous. In a backward call, null unless it is a declared dependency.
  const Tensor& argument(std::size_t index = 0) const;
  /// The same for one that may be sparse, for which `argument` is null.
  const Value& argument_value(std::size_t index = 0) const;
  /// An auxiliary state, to read and to change in place.
  Destination& state(std::size_t index = 0) const;

  bool is_training() const;
  Device device() const;
  /// On a GPU, the `cudaStream_t` for all of the call's work, with its device current. Or else
  /// null.
  void* stream() const;
  /// Whether the request was cancelled or has expired, so that nothing will read the results.
  bool is_stopped() const;

  /// Keeps the call open after the function returns, until any thread finishes the event. The call
  /// fails if the event does, or if every copy of it is dropped first.
  Event finish_later() const;

 protected:
  explicit CustomCall(kernels::CustomFiring& firing) : firing_(&firing) {}
  kernels::CustomFiring& firing() const { return *firing_; }

 private:
  kernels::CustomFiring* firing_;
};

class ForwardCall : public CustomCall {
 public:
  /// One that the operator never touches is zeros.
  Destination& output(std::size_t index = 0) const;

 private:
  friend class kernels::CustomFiring;
  using CustomCall::CustomCall;
};

class BackwardCall : public CustomCall {
 public:
  /// Each is null unless it is a declared dependency.
  const Tensor& output(std::size_t index = 0) const;
  const Value& output_value(std::size_t index = 0) const;
  /// Always dense.
  const Tensor& output_gradient(std::size_t index = 0) const;

  /// Where the gradient of an argument goes.
  Destination& gradient(std::size_t index = 0) const;

 private:
  friend class kernels::CustomFiring;
  using CustomCall::CustomCall;
};

/// An operator that keeps state. A model has one object for each node, and so has each stream of a
/// pipeline. Each imperative call has a fresh one. An object is in one call at a time, and backward
/// runs on that of its forward.
class CustomOperator {
 public:
  virtual ~CustomOperator() = default;

  virtual void forward(ForwardCall& /*call*/) {}
  virtual void backward(BackwardCall& /*call*/) {}
};

/// The dtypes, the shapes or the storage of some of an operator's operands, as far as they are
/// known.
template <class T>
class Inferred {
 public:
  Inferred(const std::vector<std::string>& names, std::vector<std::optional<T>> known)
      : names_(&names), known_(std::move(known)) {}

  std::size_t size() const { return known_.size(); }
  bool knows(std::size_t index) const;
  /// Reading one that is not known yet ends the inference, which runs again when more is.
  const T& operator[](std::size_t index) const;
  /// Throws if that contradicts what is known.
  void set(std::size_t index, const T& value);

 private:
  const std::vector<std::string>* names_;
  std::vector<std::optional<T>> known_;
};

template <class T>
struct InferredOperands {
  Inferred<T> arguments;
  Inferred<T> outputs;
  Inferred<T> states;
};
using InferredDTypes = InferredOperands<DType>;
/// While a graph is being built, dimensions may be `dynamic`.
using InferredShapes = InferredOperands<Shape>;
using InferredStorage = InferredOperands<Storage>;

/// All that there is to know of a custom operator with given parameters.
struct CustomProperties {
  std::string description{};
  /// A node's inputs are the arguments, and then the states.
  std::vector<std::string> arguments{"data"};
  std::vector<std::string> outputs{"output"};
  /// Inputs that the operator changes, and that keep their values between calls.
  std::vector<std::string> auxiliary_states{};

  /// Either may fill in inputs too. Without them, outputs have the dtype and the shape of the first
  /// argument, and states have its dtype. An output's shape may be left open until it is computed.
  std::function<void(InferredDTypes&)> infer_dtypes{};
  std::function<void(InferredShapes&)> infer_shapes{};

  /// For an operator with no state of its own. Several threads may call them at once.
  std::function<void(ForwardCall&)> forward{};
  std::function<void(BackwardCall&)> backward{};
  /// In place of those two. It gets the device, and the types of the arguments and the states.
  std::function<std::unique_ptr<CustomOperator>(Device, const std::vector<Type>&)> create{};

  /// False for a loss, whose backward needs no gradient of its outputs.
  bool needs_output_gradients = true;
  /// What backward reads, numbered through the output gradients, the arguments and the outputs. By
  /// default all of them, leaving out the first kind unless it is needed.
  std::optional<std::vector<std::size_t>> backward_dependencies{};

  /// Whether it waits for files, sockets or locks. Another thread then computes while it runs.
  bool blocks = false;
  /// Whether it must run in the order in which nodes were added, even if nothing reads its outputs.
  /// That holds anyway for one with an object, a state or no outputs.
  bool has_effects = false;
  /// Whether it can run on a GPU too. If not, its tensors are brought to the CPU.
  bool runs_on_cuda = false;

  /// Without it, a sparse argument is refused. An output that it says nothing of is dense.
  std::function<void(InferredStorage&)> infer_storage{};
  /// That of each argument's gradient. They are all dense if this is empty.
  std::vector<Storage> gradient_storage{};
};

using CustomFactory = std::function<CustomProperties(const Parameters&)>;

/// Registers an operator for the whole process. For a node of an ONNX file, `name` is
/// "domain.OpType". Registering a name again warns, and applies to nodes that are made afterwards.
void register_operator(const std::string& name, CustomFactory factory);
/// The same for one that takes no parameters.
void register_operator(const std::string& name, CustomProperties properties);
/// The same for a function whose result has the dtype and the shape of its argument.
///
///     register_operator("Blur", [](const Tensor& image) { return blur(image); });
void register_operator(const std::string& name, std::function<Tensor(const Tensor&)> function);

/// Registers the operators of a shared library that is written against "troupe/plugin.h", and
/// returns their names. The library stays loaded.
std::vector<std::string> load_plugin(const std::filesystem::path& library);

namespace ops {

/// A registered operator, for `Graph::add` and `invoke`.
struct Custom {
  std::string op_type{};
  Parameters parameters{};
};

}  // namespace ops
}  // namespace troupe
