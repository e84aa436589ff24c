#include "tests/fuzz/harness.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "troupe/error.hpp"
#include "troupe/sparse.hpp"

namespace troupe::fuzz {

void insist(bool kept, const char* promise) {
  if (kept) return;
  std::fprintf(stderr, "fault: %s\n", promise);
  std::abort();
}

void touch(const Value& value) {
  if (value.kind() == Value::Kind::none) return;
  if (!value.is_tensor()) {
    insist(value.sparse().check_format(SparseTensor::Check::quick).ok(), "shapes must agree");
    touch(value.sparse().data());
    touch(value.sparse().indices());
    return;
  }
  const std::span<const std::byte> bytes = value.tensor().bytes();
  const auto highest = static_cast<std::byte>(value.tensor().dtype() == DType::boolean ? 1 : 255);
  const std::vector copy(bytes.begin(), bytes.end());
  insist(std::ranges::none_of(copy, [&](std::byte byte) { return byte > highest; }),
         "a boolean must be 0 or 1");
}

}  // namespace troupe::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace fuzz = troupe::fuzz;
  // In the working folder, which is this fuzzer's own.
  static const std::filesystem::path path = "input";
  static const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  const auto length = static_cast<off_t>(size);
  fuzz::insist(pwrite(file, data, size, 0) == length && ftruncate(file, length) == 0,
               "the input must be written");
  try {
    fuzz::read(path);
  } catch (const troupe::Error& error) {
    // That is what any other exception is turned into.
    fuzz::insist(error.code() != troupe::ErrorCode::internal, error.what());
  }
  return 0;
}
