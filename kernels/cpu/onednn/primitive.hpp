#pragma once

#include <initializer_list>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "graph/ir/internal_ops.hpp"
#include "kernels/context.hpp"
#include "kernels/cpu/onednn/statics.hpp"

namespace troupe::kernels::cpu::onednn {

using Layout = dnnl::memory::desc;
using Element = dnnl::memory::data_type;

class EngineInUse : HoldOnStatics, public dnnl::engine {
 public:
  explicit EngineInUse(const Context& context);
};

/// The CPU engine, to keep for no longer than it takes to make or run a primitive. It also tells
/// oneDNN how many threads the calling thread's primitives get, so call it for each one.
inline EngineInUse engine(const Context& context) { return EngineInUse(context); }

dnnl::memory::dims dims_of(const Shape& shape);
/// A tensor with these strides.
Layout layout_of(const Shape& shape, const Strides& strides, Element element = Element::f32);
Layout contiguous_layout(const Shape& shape, Element element = Element::f32);
/// A tensor in whichever layout a primitive likes best.
Layout any_layout(const Shape& shape, Element element = Element::f32);

/// What every primitive needs: frames share compiled code, so each call brings its own scratchpad.
dnnl::primitive_attr attributes();
/// For a product that adds what its destination already holds, if asked.
dnnl::primitive_attr product_attributes(const Context& context, bool accumulates);
/// oneDNN's activations turn NaN into numbers, so this is only for a product that ends in bytes.
void append_activation(dnnl::post_ops& steps, const ops::Activation& activation);

/// A copy from one layout to another.
dnnl::reorder::primitive_desc reorder(const Context& context, const Layout& from, const Layout& to);

/// Whether oneDNN may use all of that instruction set here.
bool has_instructions(dnnl::cpu_isa wanted);

/// Whether a reduced precision has been asked for, and this CPU's matrix units can make use of it.
bool is_faster_reduced(const Context& context);

/// A primitive that runs on the device's threads. One thread at a time may use it or its copies.
class Primitive {
 public:
  struct Argument {
    /// Such as DNNL_ARG_SRC.
    int role;
    /// Null if the primitive has no such argument.
    const void* data;
    /// For a scale or a zero point, whose layout the primitive does not know.
    const Layout* layout = nullptr;
  };

  Primitive(const Context& context, const dnnl::primitive_desc_base& description);

  void run(std::initializer_list<Argument> arguments) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace troupe::kernels::cpu::onednn
