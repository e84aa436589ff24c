#pragma once

// Imperative calls. Each is checked, handed to the actors, and returns at once.

#include <any>
#include <array>
#include <concepts>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "troupe/event.hpp"
#include "troupe/graph.hpp"

#pragma push_macro("foreach")
#undef foreach

namespace troupe {

/// A tensor that may be yet to be computed, and that calls may overwrite. Copies are the same
/// array. Any thread may use it, and its reads and writes happen in the order of the calls.
///
///     Array x = runtime.array(Tensor::of<float>({2}, {1, 2}));
///     Array y = invoke(ops::Exp{}, x * x);
///     x += y;
///     Tensor result = x.read();
class Array {
 public:
  /// A null handle, which stands for an optional input left out.
  Array() = default;

  explicit operator bool() const noexcept { return cell_ != nullptr; }

  /// None of these ever changes. `shape` waits if it depends on values that are yet to come.
  DType dtype() const;
  Shape shape() const;
  Storage storage() const;
  Device device() const;

  /// Waits for the calls so far that write it. If one failed, this throws its error, and will again
  /// until the array has been overwritten.
  void wait() const;
  /// The same, and returns the value on the CPU. Later writes do not change that tensor.
  Tensor read() const;
  SparseTensor read_sparse() const;
  /// Ends when `wait` would return or throw.
  Event ready() const;

  /// Overwrites it, and any error that it holds, with a value of the same dtype and shape.
  void assign(const Tensor& value) const;
  /// Another array that starts with this one's value, on any device.
  Array copy_to(Device device) const;

  struct Cell;

 private:
  friend struct ArrayAccess;

  std::shared_ptr<Cell> cell_;
};

using Arrays = std::vector<Array>;

/// Calls an operator, on the device of its first input. `op` is a struct from "troupe/ops.hpp".
/// Inputs that do not fit are refused here; an error in the kernel goes into the outputs.
Arrays invoke_node(std::any op, std::span<const Array> inputs, const NodeOptions& options = {});
/// The same into arrays that have the dtypes and the shapes of the results.
void invoke_into(std::span<const Array> outputs, std::any op, std::span<const Array> inputs,
                 const NodeOptions& options = {});

/// Returns the first output.
template <class Op, std::same_as<Array>... Rest>
Array invoke(Op op, const Array& first, const Rest&... rest) {
  return std::move(invoke_node(std::move(op), std::array{first, rest...}).at(0));
}

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator+=(const Array& a, const Array& b);
Array operator-=(const Array& a, const Array& b);
Array operator*=(const Array& a, const Array& b);
Array operator/=(const Array& a, const Array& b);

// Control flow, with the rules of `Graph`'s. Each lambda is called once, before these return, and
// the calls that it makes become a body for the actors to run. Its own arrays have no value to
// read. It may use arrays from outside, but not write to them.

struct LoopArrays {
  Arrays outputs{};
  Arrays states{};
};

LoopArrays foreach (
    const Arrays& data, const Arrays& states,
    const std::function<LoopArrays(const Arrays& slices, const Arrays& states)>& body,
    const ForeachOptions& options = {});
LoopArrays while_loop(const Arrays& states,
                      const std::function<Array(const Arrays& states)>& condition,
                      const std::function<LoopArrays(const Arrays& states)>& body,
                      const WhileOptions& options);
Arrays cond(const Array& condition, const std::function<Arrays()>& then,
            const std::function<Arrays()>& otherwise, const std::string& name = {});

/// Where the gradient of an argument goes. With `null`, `array` may be null too.
struct GradientTarget {
  Array array{};
  WriteRequest request = WriteRequest::write;
};

/// Calls that have been made, with what their gradients will read. Copies share it.
///
///     Recording pass = record({w}, [&] { return Arrays{invoke(ops::ReduceSum{}, w * x)}; });
///     w -= rate * pass.gradients()[0];
class Recording {
 public:
  const Arrays& outputs() const { return outputs_; }

  // These issue more calls, and may be used many times. With no `output_gradients`, those are all
  // ones. They throw `unsupported`, naming the operator, if a call on the way has no gradient.

  /// New arrays, one for each argument.
  Arrays gradients(const Arrays& output_gradients = {}) const;
  /// The same into existing arrays.
  void backward(const Arrays& output_gradients, const std::vector<GradientTarget>& targets) const;

 private:
  friend Recording record(const Arrays& arguments, const std::function<Arrays()>& calls);
  struct Saved;

  Arrays outputs_;
  std::shared_ptr<const Saved> saved_;
};

/// Runs `calls`, whose arrays have values as usual, and notes those of this thread's calls that
/// depend on `arguments`. None may write to an argument, or to an array that depends on one.
Recording record(const Arrays& arguments, const std::function<Arrays()>& calls);

}  // namespace troupe

#pragma pop_macro("foreach")
