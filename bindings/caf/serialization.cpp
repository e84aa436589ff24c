// Values as bytes. Counts and dimensions are CAF's 64-bit integers, and dtypes and kinds one byte.
//
//     named values   count, and for each a name and a value
//     value          kind, and what that kind holds; for an object, why it was not sent
//     tensor         dtype, and unless it is null, a shape and the elements in row-major order
//     shape          rank, and the dimensions
//
// Strings are CAF's. Other elements are one block of bytes, as they lie in memory.

#include "bindings/caf/serialization.hpp"

#include <algorithm>
#include <bit>
#include <caf/binary_deserializer.hpp>
#include <caf/execution_unit.hpp>
#include <caf/serializer.hpp>
#include <vector>

#include "bindings/caf/errors.hpp"

namespace troupe::bindings {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are sent little-endian");

using Kind = Value::Kind;

/// CAF's networking has 32 bits for the length of a message. This leaves room for the rest of one.
constexpr std::uint64_t most_bytes = 4'000'000'000;

/// For a dtype other than string. It saturates above `most_bytes`.
std::uint64_t byte_count(DType dtype, std::int64_t elements) {
  const std::uint64_t bounded = std::min<std::uint64_t>(elements, 8 * most_bytes);
  return (bounded * bit_width(dtype) + 7) / 8;
}

/// Finds what cannot be serialised before any of it has been, and adds up the bytes of the rest.
class Budget {
 public:
  /// Each returns the reason, or "".
  std::string refuse(const Tensor& tensor) {
    if (!tensor) return "";
    if (tensor.device().kind == Device::Kind::cuda) {
      return "it is on " + to_string(tensor.device()) + "; transfer it to the CPU first";
    }
    std::uint64_t bytes = 0;
    if (tensor.dtype() == DType::string) {
      const Tensor dense = tensor.contiguous();
      constexpr std::size_t longest_length = 5;
      for (const std::string& text : dense.values<std::string>()) {
        bytes += longest_length + text.size();
      }
    } else {
      bytes = byte_count(tensor.dtype(), tensor.size());
    }
    if (bytes > left_) return "a message holds at most " + std::to_string(most_bytes) + " bytes";
    left_ -= bytes;
    return "";
  }

  std::string refuse(const NamedValue& named) {
    if (const auto* const unsent = as_unsent(named.value)) return unsent->reason;
    const std::string reason = refuse_value(named.value);
    return reason.empty() ? "" : '"' + named.name + "\" cannot be serialised: " + reason;
  }

  static const messages::Unsent* as_unsent(const Value& value) {
    return value.kind() == Kind::object ? std::any_cast<messages::Unsent>(&value.object())
                                        : nullptr;
  }

 private:
  std::string refuse_value(const Value& value) {
    switch (value.kind()) {
      case Kind::none: return "";
      case Kind::tensor: return refuse(value.tensor());
      case Kind::sequence: return refuse_any(value.sequence());
      case Kind::integer_map:
      case Kind::string_map: return refuse_any({value.map().keys, value.map().values});
      case Kind::row_sparse:
      case Kind::csr:
        return refuse_any(
            {value.sparse().data(), value.sparse().indices(), value.sparse().indptr()});
      default: return "it is an object, which only its own process can use";
    }
  }

  std::string refuse_any(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      if (std::string reason = refuse(tensor); !reason.empty()) return reason;
    }
    return "";
  }

  std::uint64_t left_ = most_bytes;
};

/// Carries one of CAF's errors out of a `Writer` or a `Reader`.
struct CafFailure : std::exception {
  explicit CafFailure(caf::error cause) : error(std::move(cause)) {}

  caf::error error;
};

void check(caf::error error) {
  if (error) throw CafFailure(std::move(error));
}

/// CAF does not expect an inspector to throw.
template <class Work>
caf::error guarded(const Work& work) try {
  work();
  return {};
} catch (const CafFailure& failure) {
  return failure.error;
} catch (...) {
  return current_caf_error();
}

class Writer {
 public:
  explicit Writer(caf::serializer& sink) : sink_(sink) {}

  void write(const Tensor& tensor) {
    check(sink_(tensor ? tensor.dtype() : DType::undefined));
    if (!tensor) return;
    write(tensor.shape());
    const Tensor dense = tensor.contiguous();
    if (dense.dtype() == DType::string) {
      for (const std::string& text : dense.values<std::string>()) check(sink_(text));
    } else if (const auto bytes = dense.bytes(); !bytes.empty()) {
      // A serializer only reads them.
      check(sink_.apply_raw(bytes.size(), const_cast<std::byte*>(bytes.data())));
    }
  }

  void write(const NamedValues& values) {
    check(sink_(std::uint64_t{values.size()}));
    Budget budget;
    for (const NamedValue& named : values) {
      check(sink_(named.name));
      if (const std::string reason = budget.refuse(named); reason.empty()) {
        write(named.value);
      } else if (is_for_network()) {
        // The middleman would drop the whole message, and its sender would never learn why.
        check(sink_(Kind::object, reason));
      } else {
        throw Error(ErrorCode::unsupported, reason);
      }
    }
  }

 private:
  bool is_for_network() const {
    return sink_.context() != nullptr && sink_.context()->proxy_registry_ptr() != nullptr;
  }

  void write(const Shape& shape) {
    check(sink_(std::uint64_t{shape.rank()}));
    for (const std::int64_t dim : shape) check(sink_(dim));
  }

  void write(const Value& value) {
    check(sink_(value.kind()));
    if (value.is_tensor()) {
      write(value.tensor());
    } else if (value.is_sparse()) {
      const SparseTensor& sparse = value.sparse();
      write(sparse.shape());
      write(sparse.data());
      write(sparse.indices());
      if (value.kind() == Kind::csr) write(sparse.indptr());
    } else if (value.is_map()) {
      write(value.map().keys);
      write(value.map().values);
    } else if (value.kind() == Kind::sequence) {
      check(sink_(std::uint64_t{value.sequence().size()}));
      for (const Tensor& tensor : value.sequence()) write(tensor);
    }
  }

  caf::serializer& sink_;
};

/// It believes no length: what it allocates is in proportion to the bytes that are there.
class Reader {
 public:
  explicit Reader(caf::deserializer& source) : source_(source) {}

  Tensor tensor() {
    const auto dtype = read<DType>();
    if (dtype == DType::undefined) return {};
    describe_dtype(dtype);  // It throws for a number that is no dtype.
    const Shape dims = shape();
    if (dtype == DType::string) return strings(dims);
    Tensor result = numbers(dtype, dims);
    const auto is_truth_value = [](std::byte byte) { return byte <= std::byte{1}; };
    if (dtype == DType::boolean && !std::ranges::all_of(result.bytes(), is_truth_value)) {
      malformed("a boolean is neither 0 nor 1");
    }
    return result;
  }

  NamedValues named_values() {
    NamedValues values;
    for (auto left = read<std::uint64_t>(); left > 0; --left) {
      auto name = read<std::string>();
      values.add(std::move(name), value());
    }
    return values;
  }

 private:
  [[noreturn]] static void malformed(const std::string& what) {
    throw Error(ErrorCode::invalid_argument, "a serialised value is malformed: " + what);
  }

  template <class T>
  T read() {
    T result{};
    check(source_(result));
    return result;
  }

  Shape shape() {
    const auto rank = read<std::uint64_t>();
    if (rank > Shape::max_rank) malformed("it has " + std::to_string(rank) + " dimensions");
    Shape dims;
    while (dims.rank() < rank) {
      const auto dim = read<std::int64_t>();
      if (dim < 0) malformed("it has the dimension " + std::to_string(dim));
      dims.push_back(dim);
    }
    return dims;
  }

  Tensor strings(const Shape& dims) {
    std::vector<std::string> texts;
    for (auto left = dims.element_count(); left > 0; --left) texts.push_back(read<std::string>());
    Tensor result = Tensor::uninitialized(DType::string, dims);
    std::ranges::move(texts, result.edit<std::string>().begin());
    return result;
  }

  Tensor numbers(DType dtype, const Shape& dims) {
    const std::uint64_t size = byte_count(dtype, dims.element_count());
    const auto* const buffer = dynamic_cast<const caf::binary_deserializer*>(&source_);
    const std::uint64_t limit = buffer != nullptr ? buffer->remaining() : most_bytes;
    if (size > std::min(limit, most_bytes)) {
      malformed(to_string(Type{dtype, dims}) + " does not fit in " + std::to_string(limit) +
                " bytes");
    }
    // A stream does not say how long it is, so its bytes have to come first.
    const std::vector<std::byte> streamed = bytes_in_steps(buffer != nullptr ? 0 : size);
    Tensor result = Tensor::uninitialized(dtype, dims);
    if (streamed.size() == size) {
      std::ranges::copy(streamed, result.edit_bytes().begin());
    } else {
      check(source_.apply_raw(size, result.edit_bytes().data()));
    }
    return result;
  }

  std::vector<std::byte> bytes_in_steps(std::size_t size) {
    constexpr std::size_t step = 65'536;
    std::vector<std::byte> bytes;
    for (std::size_t done = 0; done < size; done = bytes.size()) {
      bytes.resize(std::min(size, done + step));
      check(source_.apply_raw(bytes.size() - done, &bytes[done]));
    }
    return bytes;
  }

  Value value() {
    switch (const auto kind = read<Kind>()) {
      case Kind::none: return {};
      case Kind::tensor: return tensor();
      case Kind::sequence: return sequence();
      case Kind::integer_map:
      case Kind::string_map: return Map{tensor(), tensor()};
      case Kind::object: return Value::object_of(messages::Unsent{read<std::string>()});
      case Kind::row_sparse:
      case Kind::csr: return sparse(kind);
      default: malformed("there is no kind " + std::to_string(static_cast<int>(kind)));
    }
  }

  Value sequence() {
    std::vector<Tensor> tensors;
    for (auto left = read<std::uint64_t>(); left > 0; --left) tensors.push_back(tensor());
    return Value::sequence_of(std::move(tensors));
  }

  /// Making a `Value` of it checks its indices.
  SparseTensor sparse(Kind kind) {
    const Shape dims = shape();
    const Tensor data = tensor();
    const Tensor indices = tensor();
    return kind == Kind::csr ? SparseTensor::csr(dims, data, indices, tensor())
                             : SparseTensor::row_sparse(dims, data, indices);
  }

  caf::deserializer& source_;
};

}  // namespace

void require_sendable(const NamedValues& values) {
  Budget budget;
  for (const NamedValue& named : values) {
    const std::string reason = budget.refuse(named);
    if (!reason.empty()) throw Error(ErrorCode::unsupported, reason);
  }
}

void require_arrived(const NamedValues& values) {
  for (const NamedValue& named : values) {
    const auto* const unsent = Budget::as_unsent(named.value);
    if (unsent != nullptr) throw Error(ErrorCode::unsupported, unsent->reason);
  }
}

}  // namespace troupe::bindings

namespace troupe {

caf::error inspect(caf::serializer& sink, Tensor& tensor) {
  return bindings::guarded([&] {
    if (const std::string reason = bindings::Budget().refuse(tensor); !reason.empty()) {
      throw Error(ErrorCode::unsupported, "a tensor cannot be serialised: " + reason);
    }
    bindings::Writer(sink).write(tensor);
  });
}

caf::error inspect(caf::deserializer& source, Tensor& tensor) {
  return bindings::guarded([&] { tensor = bindings::Reader(source).tensor(); });
}

caf::error inspect(caf::serializer& sink, NamedValues& values) {
  return bindings::guarded([&] { bindings::Writer(sink).write(values); });
}

caf::error inspect(caf::deserializer& source, NamedValues& values) {
  return bindings::guarded([&] { values = bindings::Reader(source).named_values(); });
}

}  // namespace troupe
