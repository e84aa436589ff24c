#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "messaging/tensor/dtypes.hpp"
#include "support/function_ref.hpp"
#include "troupe/graph.hpp"

namespace troupe::ir {

class Backward;
class Expansion;
class Graph;
class Inference;
class Key;
class Op;
class Term;

/// How deep the bodies of control-flow nodes may lie inside each other.
inline constexpr int deepest_nesting = 32;

/// An attribute as a file gives it. `monostate` is an optional one that is not set.
using AttributeValue = std::variant<std::monostate, std::int64_t, float, std::string,
                                    std::vector<std::int64_t>, std::vector<float>, Tensor>;

/// One member of an operator's struct, reachable by name.
struct Attribute {
  enum class Kind : std::uint8_t {
    integer,
    optional_integer,
    integers,
    flag,
    real,
    reals,
    text,
    texts,
    dtype,
    choice,
    tensor,
  };

  std::string_view name;
  std::string_view doc;
  Kind kind;
  /// Where the member lies in the struct.
  std::ptrdiff_t offset;
  /// For an enum, the name of each enumerator.
  std::vector<std::string_view> choices{};
  bool required = false;
  /// Whether it says how many variadic outputs there are.
  bool counts_outputs = false;
};

/// Which dtypes an input accepts, or which one an output has.
struct DTypeRule {
  DTypeRule(DTypeSet set) : accepted(set) {}
  DTypeRule(DType only) : accepted({only}), fixed(only) {}
  DTypeRule(DType (*rule)(const Inference&)) : computed(rule) {}

  DTypeSet accepted = dtypes::all;
  DType fixed = DType::undefined;
  DType (*computed)(const Inference&) = nullptr;
  std::optional<std::size_t> like_input;
};

/// The same dtype as an earlier input.
inline DTypeRule like(std::size_t input) {
  DTypeRule rule(dtypes::all);
  rule.like_input = input;
  return rule;
}

struct Operand {
  /// The last two come last in a list. `variadic` stands for one or more tensors of one dtype, and
  /// `rest` for any number of values of any kind.
  enum class Arity : std::uint8_t { required, optional, variadic, rest };

  std::string_view name;
  DTypeRule dtype;
  Arity arity;
  std::string_view doc{};
};

/// What passes and the executor may assume, so that they need no lists of names.
struct Traits {
  /// It does something besides computing its outputs: never folded, merged, moved or dropped.
  bool effectful = false;
  /// It is the application's own code, or talks to other machines: never folded, merged, moved out
  /// of a loop or recorded.
  bool opaque = false;
  /// It broadcasts its inputs against each other, and computes each element on its own.
  bool elementwise = false;
  /// Its kernels accept inputs of any strides. Others get contiguous copies.
  bool strided = false;
  /// Its output has its axes in the same order in memory as its inputs.
  bool keeps_layout = false;
  /// It reads its first input and writes its output with the channels innermost.
  bool channels_last = false;
  /// It only moves elements, so it need not understand their dtype.
  bool moves_elements = false;
  /// Its output is its input.
  bool passes_through = false;
  /// It reads its input's shape, and none of its elements.
  bool reads_only_shape = false;
  /// Only its kernel knows how large its outputs are, so its shape rule leaves dimensions open.
  bool sized_by_data = false;
  /// Its CPU kernel takes float16 and bfloat16 inputs as they are. Others get them widened.
  bool reads_halves = false;
  /// It is deferred, and stays one node on a device that has a kernel for it.
  bool composite = false;
  /// It is public, but ONNX lacks it.
  bool is_not_onnx = false;
  /// Only passes and importers make it.
  bool internal = false;
  /// It means nothing outside the process that made it, and has no encoding.
  bool is_local = false;
};

/// Sets the output shapes, or throws. It runs on partial knowledge while a graph is built, and on
/// full knowledge whenever a node's input shapes change.
using ShapeRule = void (*)(Inference&);

/// Sets the storage of the outputs, and says whether a kernel takes the inputs as they are stored.
using StorageRule = bool (*)(Inference&);

/// Adds the nodes that find the gradients of a node's inputs. See `Backward`.
using GradientRule = std::function<std::vector<Term>(Backward&)>;

/// Adds the nodes that an operator stands for, and returns its outputs. See `Expansion`.
using Definition = std::function<std::vector<Term>(const Expansion&)>;

/// The one declaration of an operator. The builder, importers and executor all read it.
struct OpDef {
  std::string_view name;
  std::string_view summary;
  /// The operator's struct with its default attributes.
  std::any defaults;
  /// Finds the struct inside an `any`.
  const void* (*address)(const std::any&);
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::vector<Attribute> attributes{};
  ShapeRule shapes = nullptr;
  /// Stands in for that while the rank of an input is unknown, if there is still something to say.
  ShapeRule ranks = nullptr;
  /// With one, it needs no other rule and no kernel, and is never a node unless it is deferred.
  Definition definition{};
  /// For an operator on values of any kind, sets the output types in place of the dtype rules. Both
  /// rules then run only while the graph is built, and the kernel checks what it is given.
  ShapeRule types = nullptr;
  /// Without one, sparse inputs are made dense first.
  StorageRule storage = nullptr;
  GradientRule gradient{};
  /// Whether its gradient is zero wherever it has one.
  bool is_flat = false;
  Traits traits{};
  /// For a declaration that is made for one node, and so has no `attributes`: what tells the
  /// operator from every other, and the parameters to list for it, if any.
  void (*identify)(const Op&, Key&) = nullptr;
  const Parameters* parameters = nullptr;
  /// The inputs from this one on are settings, such as shapes and axes. They are on the host even
  /// for a kernel on an accelerator, where they may have any strides.
  std::size_t first_setting = std::numeric_limits<std::size_t>::max();

  /// Whether it stays a node until the graph is compiled, so that passes can recognise it first.
  bool is_deferred() const { return definition && shapes != nullptr; }
  bool expands_at_once() const { return definition && shapes == nullptr; }
  const Operand& input(std::size_t index) const;
  const Operand& output(std::size_t index) const;
};

using Bodies = std::vector<std::shared_ptr<const Graph>>;

/// An operator and its attributes, with its bodies if it is one of control flow.
class Op {
 public:
  /// `attributes` holds a struct from `troupe::ops`.
  explicit Op(std::any attributes, Bodies bodies = {});
  /// For an operator that is not built in.
  Op(std::shared_ptr<const OpDef> def, std::any attributes);

  const OpDef& def() const { return *def_; }
  const Traits& traits() const { return def_->traits; }

  const Bodies& bodies() const { return bodies_; }
  Op with_bodies(Bodies bodies) const;
  /// The same, with what `rebuild` makes of each body.
  Op map_bodies(FunctionRef<Graph(const Graph&)> rebuild) const;
  /// Whether it has the trait, or anything in its bodies does.
  bool is_effectful() const { return effectful_; }
  /// How many levels of bodies lie inside it.
  int depth() const { return depth_; }

  /// How many outputs a node has unless it asks for more.
  std::size_t usual_output_count() const;

  /// Passes leave alone a node that asks for one.
  Engine engine() const { return engine_; }
  /// What the application has noted on the node, which means nothing to Troupe.
  Parameters annotations() const { return annotations_ ? *annotations_ : Parameters(); }
  /// Which of the model's pins holds it. Passes leave such a node alone too.
  std::optional<std::size_t> pin() const { return pin_; }
  void set_pin(std::size_t pin) { pin_ = pin; }
  void set_options(Engine engine, Parameters annotations = {});
  Op with_options_of(const Op& other) &&;

  /// Whether it is any of these.
  template <class... Ts>
  bool is() const {
    return ((std::any_cast<Ts>(&attributes_) != nullptr) || ...);
  }
  template <class T>
  const T& as() const {
    return std::any_cast<const T&>(attributes_);
  }

  AttributeValue get(const Attribute& attribute) const;
  /// Throws if `value` is of the wrong kind.
  void set(const Attribute& attribute, const AttributeValue& value);

 private:
  const std::byte* member(const Attribute& attribute) const;

  /// It owns only a declaration that is not built in.
  std::shared_ptr<const OpDef> def_;
  std::any attributes_;
  Bodies bodies_;
  std::shared_ptr<const Parameters> annotations_;
  std::optional<std::uint32_t> pin_;
  Engine engine_ = Engine::any;
  bool effectful_;
  int depth_;
};

}  // namespace troupe::ir
