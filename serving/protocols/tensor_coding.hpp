#pragma once

// Tensors as the Open Inference Protocol writes them. A decoder throws a `Refusal`, and takes no
// memory until it has seen that the data fill the shape.

#include "serving/http/json.hpp"
#include "troupe/tensor.hpp"

namespace troupe::serving {

/// Such as "FP32". Empty if the protocol has none.
std::string_view datatype_of(DType dtype);
/// `undefined` if it is none.
DType dtype_named(std::string_view datatype);

/// The elements may be nested as the shape is, or lie in one array.
Tensor tensor_from_json(DType dtype, const Shape& shape, const json::value& data);
/// A string is its length in four bytes, and then its bytes.
Tensor tensor_from_bytes(DType dtype, const Shape& shape, std::string_view bytes);

void append_as_json(std::string& text, const Tensor& tensor);
void append_as_bytes(std::string& bytes, const Tensor& tensor);

}  // namespace troupe::serving
