#include "messaging/dtypes.hpp"

#include <array>
#include <vector>

#include "messaging/fail.hpp"

namespace troupe {
namespace {

enum class Family : std::uint8_t { floating, integer, other };

struct Facts {
  std::string_view name;
  int bits;
  Family family;
};

constexpr std::array<Facts, dtype_count> table{{
    {"undefined", 0, Family::other},
    {"float32", 32, Family::floating},
    {"uint8", 8, Family::integer},
    {"int8", 8, Family::integer},
    {"uint16", 16, Family::integer},
    {"int16", 16, Family::integer},
    {"int32", 32, Family::integer},
    {"int64", 64, Family::integer},
    {"string", 8 * sizeof(std::string), Family::other},
    {"bool", 8, Family::other},
    {"float16", 16, Family::floating},
    {"float64", 64, Family::floating},
    {"uint32", 32, Family::integer},
    {"uint64", 64, Family::integer},
    {"complex64", 64, Family::other},
    {"complex128", 128, Family::other},
    {"bfloat16", 16, Family::floating},
    {"float8_e4m3fn", 8, Family::floating},
    {"float8_e4m3fnuz", 8, Family::floating},
    {"float8_e5m2", 8, Family::floating},
    {"float8_e5m2fnuz", 8, Family::floating},
    {"uint4", 4, Family::integer},
    {"int4", 4, Family::integer},
    {"float4_e2m1", 4, Family::floating},
    {"float8_e8m0", 8, Family::floating},
    {"uint2", 2, Family::integer},
    {"int2", 2, Family::integer},
}};

const Facts& facts(DType dtype) noexcept {
  const auto index = static_cast<std::size_t>(dtype);
  return table[index < table.size() ? index : 0];
}

}  // namespace

std::string_view to_string(DType dtype) noexcept { return facts(dtype).name; }
int bit_width(DType dtype) noexcept { return facts(dtype).bits; }
bool is_floating(DType dtype) noexcept { return facts(dtype).family == Family::floating; }
bool is_integer(DType dtype) noexcept { return facts(dtype).family == Family::integer; }

std::string to_string(DTypeSet set) {
  std::vector<DType> members;
  for (int number = 0; number < dtype_count; ++number) {
    if (set.contains(static_cast<DType>(number))) members.push_back(static_cast<DType>(number));
  }
  return comma_separated(members, [](DType dtype) { return to_string(dtype); });
}

std::size_t byte_size(DType dtype, std::int64_t count) {
  std::int64_t bits = 0;
  if (__builtin_mul_overflow(count, bit_width(dtype), &bits)) {
    fail(ErrorCode::out_of_memory, "cannot allocate {} elements of {}", count, dtype);
  }
  return (static_cast<std::size_t>(bits) + 7) / 8;
}

void require_accelerated(DType dtype, Device device) {
  require(dtypes::accelerated.contains(dtype), "{} cannot hold tensors of {}", to_string(device),
          dtype);
}

void refuse_dtype(DType dtype) { fail(ErrorCode::unsupported, "{} is not supported here", dtype); }

}  // namespace troupe
