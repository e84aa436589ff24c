// Casts and multiplies the matrices in a folder, for sparse_products.py to compare with SciPy.
//
// The matrix "a" is given by the parts of its csr form, and is square. "b" is dense, of its shape.

#include <iostream>
#include <troupe/troupe.hpp>

namespace {

using troupe::Array, troupe::Storage, troupe::SparseTensor;
namespace ops = troupe::ops;

void write_results(const std::filesystem::path& folder) {
  const auto read = [&](const std::string& name) {
    return troupe::read_npy(folder / (name + ".npy"));
  };
  const auto write = [&](const std::string& name, const Array& result) {
    if (result.storage() == Storage::dense)
      return write_npy(folder / (name + ".npy"), result.read());
    const SparseTensor sparse = result.read_sparse();
    write_npy(folder / (name + ".data.npy"), sparse.data());
    write_npy(folder / (name + ".indices.npy"), sparse.indices());
    if (sparse.indptr()) write_npy(folder / (name + ".indptr.npy"), sparse.indptr());
  };
  const troupe::Runtime runtime;
  const Array b = runtime.array(read("b"));
  const Array a = runtime.array(
      SparseTensor::csr(b.shape(), read("a.data"), read("a.indices"), read("a.indptr")));
  const Array dense = invoke(ops::CastStorage{}, a);
  write("dense", dense);
  write("csr", invoke(ops::CastStorage{Storage::csr}, dense));
  write("a b", invoke(ops::Dot{}, a, b));
  write("aT b", invoke(ops::Dot{.transpose_a = true}, a, b));
  write("b a", invoke(ops::Dot{}, b, a));
  write("b aT", invoke(ops::Dot{.transpose_b = true, .dense_result = true}, b, a));
}

}  // namespace

int main(int argc, char** argv) try {
  write_results(argc == 2 ? argv[1] : ".");
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
