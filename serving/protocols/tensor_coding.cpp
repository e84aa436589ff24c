#include "serving/protocols/tensor_coding.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "serving/http/encodings.hpp"

namespace troupe::serving {
namespace {

using Datatype = std::pair<DType, std::string_view>;

constexpr std::array<Datatype, 14> datatypes{{
    {DType::boolean, "BOOL"},
    {DType::uint8, "UINT8"},
    {DType::uint16, "UINT16"},
    {DType::uint32, "UINT32"},
    {DType::uint64, "UINT64"},
    {DType::int8, "INT8"},
    {DType::int16, "INT16"},
    {DType::int32, "INT32"},
    {DType::int64, "INT64"},
    {DType::float16, "FP16"},
    {DType::bfloat16, "BF16"},
    {DType::float32, "FP32"},
    {DType::float64, "FP64"},
    {DType::string, "BYTES"},
}};

using Length = std::uint32_t;
using Row = std::span<const json::value>;

/// Adds the innermost arrays of `data`, which is nested from `axis` on.
void collect_rows(const json::value& data, const Shape& shape, std::size_t axis,
                  std::vector<Row>& rows) {
  if (!data.is_array() || std::cmp_not_equal(data.get_array().size(), shape[axis])) {
    refuse(Status::bad_request, "its data are nested, but not as its shape {} is",
           to_string(shape));
  }
  const Row row(data.get_array().data(), data.get_array().size());
  if (axis + 1 == shape.rank()) return rows.push_back(row);
  for (const json::value& part : row) collect_rows(part, shape, axis + 1, rows);
}

std::vector<Row> rows_of(const json::value& data, const Shape& shape) {
  const Row all =
      data.is_array() ? Row(data.get_array().data(), data.get_array().size()) : Row(&data, 1);
  std::vector<Row> rows;
  if (shape.rank() > 1 && !all.empty() && all.front().is_array()) {
    collect_rows(data, shape, 0, rows);
    return rows;
  }
  if (std::cmp_equal(all.size(), shape.element_count())) return {all};
  refuse(Status::bad_request, "its shape {} has {} elements, but its data have {}",
         to_string(shape), shape.element_count(), all.size());
}

/// Says whether `value` is a `T`.
template <class T>
bool read_element(const json::value& value, T& element) {
  if constexpr (std::same_as<T, std::string>) {
    if (value.is_string()) element = value.get_string();
    return value.is_string();
  } else if constexpr (std::same_as<T, bool>) {
    element = value == true || value == 1;
    return element || value == false || value == 0;
  } else {
    boost::system::error_code error;
    element = value.to_number<T>(error);
    return !error;
  }
}

template <class T>
Tensor filled(const Shape& shape, const std::vector<Row>& rows, DType named) {
  Tensor tensor = Tensor::uninitialized(dtype_of<T>, shape);
  const std::span<T> elements = tensor.edit<T>();
  std::size_t index = 0;
  for (const Row& row : rows) {
    for (const json::value& value : row) {
      if (!read_element(value, elements[index])) {
        refuse(Status::bad_request, "element {} of its data is not a value of {}", index,
               datatype_of(named));
      }
      ++index;
    }
  }
  return tensor;
}

Tensor strings_from_bytes(const Shape& shape, std::string_view bytes) {
  const auto refuse_size = [&, size = bytes.size()] {
    refuse(Status::bad_request, "its {} bytes do not hold the {} strings of its shape {}", size,
           shape.element_count(), to_string(shape));
  };
  if (std::cmp_less(bytes.size() / sizeof(Length), shape.element_count())) refuse_size();
  Tensor tensor = Tensor::uninitialized(DType::string, shape);
  for (std::string& element : tensor.edit<std::string>()) {
    Length length = 0;
    if (bytes.size() < sizeof length) refuse_size();
    std::memcpy(&length, bytes.data(), sizeof length);
    bytes.remove_prefix(sizeof length);
    if (bytes.size() < length) refuse_size();
    element = bytes.substr(0, length);
    bytes.remove_prefix(length);
  }
  if (!bytes.empty()) refuse_size();
  return tensor;
}

template <class T>
void append_list(std::string& text, const Tensor& tensor) {
  const Tensor same = tensor.cast(dtype_of<T>);
  fmt::format_to(std::back_inserter(text), "[{}]", fmt::join(same.values<T>(), ","));
}

}  // namespace

std::string_view datatype_of(DType dtype) {
  const auto* const found = std::ranges::find(datatypes, dtype, &Datatype::first);
  return found != datatypes.end() ? found->second : "";
}

DType dtype_named(std::string_view datatype) {
  const auto* const found = std::ranges::find(datatypes, datatype, &Datatype::second);
  return found != datatypes.end() ? found->first : DType::undefined;
}

Tensor tensor_from_json(DType dtype, const Shape& shape, const json::value& data) {
  const std::vector<Row> rows = rows_of(data, shape);
  switch (dtype) {
    case DType::boolean: return filled<bool>(shape, rows, dtype);
    case DType::uint8: return filled<std::uint8_t>(shape, rows, dtype);
    case DType::uint16: return filled<std::uint16_t>(shape, rows, dtype);
    case DType::uint32: return filled<std::uint32_t>(shape, rows, dtype);
    case DType::uint64: return filled<std::uint64_t>(shape, rows, dtype);
    case DType::int8: return filled<std::int8_t>(shape, rows, dtype);
    case DType::int16: return filled<std::int16_t>(shape, rows, dtype);
    case DType::int32: return filled<std::int32_t>(shape, rows, dtype);
    case DType::int64: return filled<std::int64_t>(shape, rows, dtype);
    case DType::string: return filled<std::string>(shape, rows, dtype);
    default: return filled<double>(shape, rows, dtype).cast(dtype);
  }
}

Tensor tensor_from_bytes(DType dtype, const Shape& shape, std::string_view bytes) {
  if (dtype == DType::string) return strings_from_bytes(shape, bytes);
  const std::size_t width = bit_width(dtype) / 8;
  if (bytes.size() % width != 0 ||
      std::cmp_not_equal(bytes.size() / width, shape.element_count())) {
    refuse(Status::bad_request,
           "its shape {} has {} elements of {} bytes, but its binary_data_size is {}",
           to_string(shape), shape.element_count(), width, bytes.size());
  }
  Tensor tensor = Tensor::uninitialized(dtype == DType::boolean ? DType::uint8 : dtype, shape);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.edit_bytes().begin());
  return tensor.cast(dtype);
}

void append_as_json(std::string& text, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::float64) return append_numbers(text, tensor.values<double>());
  if (is_floating(dtype)) return append_numbers(text, tensor.cast(DType::float32).values<float>());
  if (dtype == DType::boolean) return append_list<bool>(text, tensor);
  if (dtype == DType::uint64) return append_list<std::uint64_t>(text, tensor);
  if (dtype != DType::string) return append_list<std::int64_t>(text, tensor);
  json::array strings;
  for (const std::string& element : tensor.values<std::string>()) {
    if (as_utf8(element) != element)
      refuse(Status::bad_request, "it is not UTF-8, so it needs binary_data");
    strings.emplace_back(element);
  }
  text += json::serialize(strings);
}

void append_as_bytes(std::string& bytes, const Tensor& tensor) {
  if (tensor.dtype() != DType::string) {
    bytes.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
    return;
  }
  for (const std::string& element : tensor.values<std::string>()) {
    const auto length = static_cast<Length>(element.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(element);
  }
}

}  // namespace troupe::serving
