#include <zip.h>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

}  // namespace

TEST_CASE("A .npy file reads alike in either memory order and either byte order", "[npy]") {
  const Scratch folder;
  const std::string contents = GENERATE(
      npy("{'descr': '<i2', 'fortran_order': False, 'shape': (2, 3), }\n",
          "\1\0\2\0\3\0\4\0\5\0\6\1"s),
      npy("{'descr': '>i2', 'fortran_order': False, 'shape': (2, 3), }\n",
          "\0\1\0\2\0\3\0\4\0\5\1\6"s),
      npy("{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }\n",
          "\1\0\4\0\2\0\5\0\3\0\6\1"s),
      npy(R"({"shape":(2L,3L),"fortran_order":True,"descr":">i2"})", "\0\1\0\4\0\2\0\5\0\3\1\6"s));
  CHECK(read_npy(folder.write("x.npy", contents)) ==
        Tensor::of<std::int16_t>({2, 3}, {1, 2, 3, 4, 5, 262}));
}

TEST_CASE("An .npz file gives its arrays by name, unless it is damaged", "[npy]") {
  const Scratch folder;
  const std::string member = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (4,)}", "wxyz");
  const bool compresses = GENERATE(false, true);
  zip_t* const archive = zip_open((folder / "x.npz").c_str(), ZIP_CREATE, nullptr);
  zip_file_add(archive, "ids.npy", zip_source_buffer(archive, member.data(), member.size(), 0), 0);
  zip_set_file_compression(archive, 0, compresses ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0);
  REQUIRE(zip_close(archive) == 0);
  CHECK(read_tensors(folder / "x.npz")["ids"] ==
        Tensor::of<std::uint8_t>({4}, {'w', 'x', 'y', 'z'}));

  std::string whole = folder.read("x.npz");
  CHECK_FAILS(read_tensors(folder.write("cut.npz", whole.substr(0, 60))), invalid_argument,
              "truncated");
  if (compresses) return;
  whole[whole.find("wxyz")] = 'v';
  CHECK_FAILS(read_tensors(folder.write("changed.npz", whole)), invalid_argument, "damaged");
}

TEST_CASE("A .npy file is written as NumPy writes it", "[npy]") {
  const Scratch folder;
  write_npy(folder / "x.npy", Tensor::of<std::uint8_t>({2}, {7, 8}));
  const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  CHECK(folder.read("x.npy") ==
        npy(header + std::string(117 - header.size(), ' ') + '\n', "\7\10"));

  for (const Tensor& tensor : {random({}), random({0, 3}), random({2, 3}).cast(DType::float16)}) {
    write_npy(folder / "x.npy", tensor);
    CHECK(read_npy(folder / "x.npy") == tensor);
  }
  CHECK_FAILS(write_npy(folder / "absent/x.npy", floats({1})), io, "No such file or directory");
}

TEST_CASE("A bad .npy file is refused with its name and its fault", "[npy]") {
  const Scratch folder;
  const auto read = [&](const std::string& contents) {
    return read_npy(folder.write("bad.npy", contents));
  };
  const auto header = [](const std::string& descr, const std::string& shape) {
    return npy("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + "}",
               "abcd");
  };
  CHECK_FAILS(read(""), invalid_argument, "bad.npy as a .npy file: it is empty");
  CHECK_FAILS(read("PK\3\4 an .npz file"), invalid_argument, "zip archive");
  CHECK_FAILS(read(header("<f4", "(1000000000000,)")), invalid_argument, "truncated");
  CHECK_FAILS(read(header("<f4", "(-1,)")), invalid_argument, "shape is malformed");
  CHECK_FAILS(read(header("<f4", "(1,")), invalid_argument, "shape is malformed");
  CHECK_FAILS(read(header("|O", "(1,)")), invalid_argument, "it is a pickle");
  CHECK_FAILS(read_npy(folder / ""), io, "it is a folder");

  const std::string whole = header("<f4", "(1,)");
  for (std::size_t length = 0; length < whole.size(); ++length)
    CHECK_THROWS_AS(read(whole.substr(0, length)), Error);
}

}  // namespace troupe::test
