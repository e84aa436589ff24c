#include "graph/ir/constant.hpp"

#include "messaging/tensor/tensor_body.hpp"

namespace troupe::ir {

// The application's own memory is copied, because a model may outlive it.
Constant::Constant(const Tensor& value)
    : dtype_(value.dtype()),
      shape_(value.shape()),
      resident_(buffer_of(value)->is_owned() ? value.contiguous() : clone(value)) {
  require_on_host(resident_);
}

Constant::Constant(DType dtype, const Shape& shape, std::function<Tensor()> recipe, Origin origin)
    : dtype_(dtype), shape_(shape), origin_(std::move(origin)) {
  if (shape.element_count() <= most_eager_elements) {
    resident_ = recipe().contiguous();
  } else {
    recipe_ = std::move(recipe);
  }
}

}  // namespace troupe::ir
