#include <cmath>

#include "messaging/wire/wire.hpp"
#include "tests/training/harness.hpp"

namespace troupe::test {
namespace {

using enum Storage;

/// About two thirds of its elements, and of its rows, are zeros.
Tensor holey(const Shape& shape) {
  Tensor values = random(shape);
  const Tensor rows = random({shape[0]});
  for (std::int64_t at = 0; float& value : values.edit<float>()) {
    if (std::abs(value) < 0.5 || rows.values<float>()[at / (values.size() / shape[0])] < -0.3)
      value = 0;
    ++at;
  }
  return values;
}

Value stored_as(Storage storage, const Tensor& tensor) {
  return storage == dense ? Value(tensor) : SparseTensor::from_dense(storage, tensor);
}

Outputs evaluate_all(std::any op, const std::vector<Value>& values, std::size_t outputs = 1) {
  Graph graph;
  Symbols symbols;
  Inputs inputs;
  for (const Value& value : values) {
    const std::string name = std::to_string(inputs.size());
    symbols.push_back(graph.input(name, Type::of(value)));
    inputs.add(name, value);
  }
  for (const Symbol output : graph.add_node(std::move(op), symbols, {.outputs = outputs})) {
    graph.output("y" + std::to_string(graph.outputs().size()), output);
  }
  return runtime().compile(graph).run(inputs);
}

Value evaluate_one(std::any op, const std::vector<Value>& values) {
  Value result = evaluate_all(std::move(op), values).value(0);
  if (result.is_sparse()) CHECK(result.sparse().check_format().ok());
  return result;
}

Storage storage_in(const Value& value) {
  return value.is_sparse() ? value.sparse().storage() : dense;
}

}  // namespace

TEST_CASE("The format check tells its five errors apart", "[sparse]") {
  using enum FormatCheck::Fault;
  const auto matrix = [](std::initializer_list<std::int64_t> columns,
                         std::initializer_list<std::int64_t> starts) {
    return SparseTensor::csr({2, 3}, floats({7, 8, 9}), integers(columns), integers(starts));
  };
  const auto rows = [](std::initializer_list<std::int64_t> numbers) {
    return SparseTensor::row_sparse({4, 1}, floats({2, 1}, {7, 8}), integers(numbers));
  };
  CHECK(matrix({0, 2, 1}, {0, 2, 3}).to_dense() == floats({2, 3}, {7, 0, 8, 0, 9, 0}));
  CHECK(rows({1, 3}).to_dense() == floats({4, 1}, {0, 7, 0, 8}));

  const auto [tensor, fault, rule] =
      GENERATE_COPY(table<SparseTensor, FormatCheck::Fault, std::string>({
          {matrix({0, 2, 1}, {0, 3}), csr_shape, "one more than the 2 rows"},
          {matrix({0, 2}, {0, 2, 3}), csr_shape, "equally long"},
          {matrix({0, 2, 1}, {1, 2, 3}), csr_indptr, "must start at 0"},
          {matrix({9, 9, 9}, {0, 99, 3}), csr_indptr, "never decrease"},
          {matrix({0, 2, 1}, {0, 2, 2}), csr_indptr, "must end at the number of elements, 3"},
          {matrix({0, 3, 1}, {0, 2, 3}), csr_indices, "below 3"},
          {matrix({2, 2, 1}, {0, 2, 3}), csr_indices, "in row 0, indices has 2 after 2"},
          {rows({1}), row_sparse_shape, "one index for each row"},
          {rows({-1, 2}), row_sparse_indices, "at least 0"},
          {rows({3, 1}), row_sparse_indices, "strictly increasing"},
      }));
  CAPTURE(rule);
  CHECK(tensor.check_format().fault == fault);
  const bool is_of_shape = fault == csr_shape || fault == row_sparse_shape;
  CHECK(tensor.check_format(SparseTensor::Check::quick).fault == (is_of_shape ? fault : none));
  CHECK_FAILS(Value(tensor), invalid_argument, rule);
  CHECK_FAILS(runtime().array(tensor), invalid_argument, rule);
  CHECK_FAILS(tensor.to_dense(), invalid_argument, rule);
  CHECK_FAILS(Graph().constant(tensor), invalid_argument, rule);
}

TEST_CASE("A malformed sparse tensor is refused when it comes off the wire", "[sparse]") {
  wire::Writer write;
  write(Value::Kind::row_sparse, Shape{4, 1}, floats({2, 1}, {7, 8}), integers({1, 4}), Tensor());
  wire::Reader read(write.parcel.head, write.parcel.tensors);
  CHECK_FAILS(read.next<Value>(), invalid_argument,
              "indices holds 4, but each must be at least 0 and below 4");
}

TEST_CASE("Parts that a graph assembles are checked too", "[sparse]") {
  Graph graph;
  graph.output("y", graph.add(ops::AssembleSparse{}, graph.constant(floats({2, 1}, {7, 8})),
                              graph.input("rows", DType::int64, {2}), Symbol(),
                              graph.constant(integers({3, 1}))));
  const Model model = runtime().compile(graph);
  CHECK(dense_of(model.run({{"rows", integers({0, 2})}}).value(0)) == floats({3, 1}, {7, 0, 8}));
  CHECK_FAILS(model.run({{"rows", integers({0, 3})}}), invalid_argument, "below 3");
}

TEST_CASE("CastStorage drops zeros, and brings them back", "[sparse]") {
  const Tensor x = floats({3, 2}, {0, 5, 0, 0, 6, 7});
  const SparseTensor matrix = evaluate_one(ops::CastStorage{csr}, {x}).sparse();
  CHECK(matrix.data() == floats({5, 6, 7}));
  CHECK(matrix.indices() == integers({1, 0, 1}));
  CHECK(matrix.indptr() == integers({0, 1, 1, 3}));
  const SparseTensor rows = evaluate_one(ops::CastStorage{row_sparse}, {x}).sparse();
  CHECK(rows.data() == floats({2, 2}, {0, 5, 6, 7}));
  CHECK(rows.indices() == integers({0, 2}));
  for (const Value& value : {Value(matrix), Value(rows)}) {
    CHECK(evaluate_one(ops::CastStorage{}, {value}).tensor() == x);
    CHECK(dense_of(evaluate_one(ops::CastStorage{storage_in(value)}, {value})) == x);
  }
  CHECK_FAILS(evaluate_one(ops::CastStorage{csr}, {rows}), invalid_argument, "by way of dense");
  CHECK_FAILS(evaluate_one(ops::CastStorage{csr}, {floats({1, 2})}), invalid_argument,
              "is a matrix");
}

TEST_CASE("SparseRetain stores one row for each index", "[sparse]") {
  const Value x = stored_as(row_sparse, floats({4, 1}, {1, 0, 3, 4}));
  const SparseTensor kept = evaluate_one(ops::SparseRetain{}, {x, integers({1, 3})}).sparse();
  CHECK(kept.shape() == Shape{4, 1});
  CHECK(kept.indices() == integers({1, 3}));
  CHECK(kept.data() == floats({2, 1}, {0, 4}));
  const Value nothing = SparseTensor::zeros(row_sparse, DType::float32, {4, 1});
  CHECK(evaluate_one(ops::SparseRetain{}, {nothing, integers({1})}).sparse().indices().size() == 0);
  CHECK(evaluate_one(ops::SparseRetain{}, {x, integers({})}).sparse().indices().size() == 0);
  CHECK_FAILS(evaluate_one(ops::SparseRetain{}, {x, integers({3, 1})}), invalid_argument,
              "strictly increasing");

  check_gradients(
      [](Graph& graph, const Symbols& in) {
        return Symbols{
            graph.add(ops::SparseRetain{}, graph.add(ops::CastStorage{row_sparse}, in[0]), in[1])};
      },
      {random({5, 2}), integers({0, 3})});
}

TEST_CASE("A sparse product equals the dense one, and is stored as MXNet stores it", "[sparse]") {
  const Warnings warnings;
  const auto [left, right, op, result] = GENERATE(table<Storage, Storage, ops::Dot, Storage>({
      {csr, dense, {}, dense},
      {csr, row_sparse, {}, dense},
      {csr, dense, {true}, row_sparse},
      {csr, row_sparse, {true}, row_sparse},
      {csr, dense, {true, false, true}, dense},
      {dense, csr, {}, csr},
      {dense, csr, {false, false, true}, dense},
      {dense, csr, {false, true, true}, dense},
  }));
  CAPTURE(to_string(left), to_string(right), op.transpose_a, op.transpose_b, op.dense_result);
  for (const auto& [m, k, n] :
       {std::array{1, 1, 1}, {7, 5, 3}, {300, 211, 67}, {4, 0, 2}, {0, 3, 2}}) {
    const Tensor a = holey(op.transpose_a ? Shape{k, m} : Shape{m, k});
    const Tensor b = holey(op.transpose_b ? Shape{n, k} : Shape{k, n});
    const Value product = evaluate_one(op, {stored_as(left, a), stored_as(right, b)});
    CHECK(storage_in(product) == result);
    CHECK_THAT(dense_of(product),
               Near(evaluate(ops::Gemm{1, 1, op.transpose_a, op.transpose_b}, {a, b})));
  }
  CHECK(warnings.take().empty());

  check_gradients(
      [=](Graph& graph, const Symbols& in) {
        return Symbols{graph.add(op, graph.add(ops::CastStorage{left}, in[0]),
                                 graph.add(ops::CastStorage{right}, in[1]))};
      },
      {random({3, 3}), random({3, 3})});
}

TEST_CASE("The weights that a csr matrix multiplies have a row_sparse gradient", "[sparse]") {
  Graph graph;
  const Symbol w = graph.input("w", DType::float32, {3, 1});
  const Symbol x =
      graph.constant(SparseTensor::from_dense(csr, floats({2, 3}, {1, 0, 2, 4, 0, 0})));
  graph.output("dw", graph.gradients({graph.add(ops::Dot{}, x, w)}, {w})[0]);
  const SparseTensor gradient =
      runtime().compile(graph).run({{"w", random({3, 1})}}).value(0).sparse();
  CHECK(gradient.indices() == integers({0, 2}));
  CHECK(gradient.data() == floats({2, 1}, {5, 2}));
}

TEST_CASE("Embedding clamps ids to a dense table, and refuses them outside a sparse one",
          "[sparse]") {
  const Tensor table = floats({3, 1}, {1, 0, 3});
  CHECK(evaluate(ops::Embedding{}, {integers({-4, 9}), table}) == floats({2, 1}, {1, 3}));
  const Value rows = stored_as(row_sparse, table);
  CHECK(evaluate_one(ops::Embedding{}, {floats({2, 1}), rows}).tensor() == floats({2, 1}, {3, 0}));
  CHECK_FAILS(evaluate_one(ops::Embedding{}, {integers({3}), rows}), invalid_argument,
              "id 3 is outside the table");
}

TEST_CASE("Sums and multiples of sparse rows stay sparse", "[sparse]") {
  const Tensor a = holey({200, 9});
  const Tensor b = holey({200, 9});
  const Value sum = evaluate_one(ops::Add{}, {stored_as(row_sparse, a), stored_as(row_sparse, b)});
  CHECK(storage_in(sum) == row_sparse);
  CHECK(dense_of(sum) == evaluate(ops::Add{}, {a, b}));
  CHECK(evaluate_one(ops::Add{}, {a, stored_as(row_sparse, b)}).tensor() == dense_of(sum));
  const Value doubled = evaluate_one(ops::Mul{}, {stored_as(csr, a), Tensor::scalar(2.0F)});
  CHECK(storage_in(doubled) == csr);
  CHECK(dense_of(doubled) == times(a, 2));
}

TEST_CASE("An operator with no sparse kernel gets dense inputs, and warns once", "[sparse]") {
  const Warnings warnings;
  const Tensor x = holey({6, 5});
  for (int repeat = 0; repeat < 2; ++repeat) {
    CHECK(evaluate_one(ops::Cosh{}, {stored_as(csr, x)}).tensor() == evaluate(ops::Cosh{}, {x}));
  }
  CHECK(warnings.take() ==
        Strings{"Cosh has no kernel for (csr), so its inputs are made dense, which may be slow"});
}

TEST_CASE("A custom operator takes sparse values only if it infers their storage",
          "[sparse][custom]") {
  const Value x = stored_as(csr, floats({1, 2}, {0, 3}));
  CustomProperties properties{.forward = [](ForwardCall& call) {
    call.output().assign(SparseTensor::from_dense(row_sparse, dense_of(call.argument_value())));
  }};
  CHECK_FAILS(evaluate_one(custom(properties), {x}), invalid_argument, "csr float32[1, 2]");
  properties.infer_storage = [](InferredStorage& storage) { storage.outputs.set(0, row_sparse); };
  CHECK(evaluate_one(custom(properties), {x}).sparse().data() == floats({1, 2}, {0, 3}));
}

TEST_CASE("Each update follows its formula", "[optimizers]") {
  const Tensor w = floats({1, -2});
  const Tensor g = floats({4, -1});
  const Tensor rate = Tensor::scalar(0.1F);
  // The gradient becomes {1.5, -0.5}, or for Adam {min(2 + 0.1, 1.5), -0.7}.
  const ops::Update shared{.weight_decay = 0.1F, .rescale_grad = 0.5F, .clip_gradient = 1.5F};
  CHECK_THAT(evaluate(ops::SgdUpdate{shared}, {w, g, rate}), Near(floats({0.84F, -1.93F})));

  Outputs out = evaluate_all(ops::SgdUpdate{shared, 0.5F}, {w, g, rate, floats({1, 1})}, 2);
  CHECK_THAT(out[0], Near(floats({1.34F, -1.43F})));
  CHECK_THAT(out[1], Near(floats({0.34F, 0.57F})));

  out = evaluate_all(ops::AdamUpdate{shared, 0.5F, 0.75F, 0.25F},
                     {w, g, rate, floats({1, 1}), floats({2, 2})}, 3);
  CHECK_THAT(out[1], Near(floats({1.25F, 0.15F})));
  CHECK_THAT(out[2], Near(floats({2.0625F, 1.6225F})));
  CHECK_THAT(out[0], Near(floats({1 - 0.125F / (std::sqrt(2.0625F) + 0.25F),
                                  -2 - 0.015F / (std::sqrt(1.6225F) + 0.25F)})));

  // Corrected for its bias, the first step is the rate times the sign.
  out = evaluate_all(ops::AdamUpdate{.update = shared, .decoupled = true},
                     {w, g, rate, floats({0, 0}), floats({0, 0}), Tensor::scalar(std::int64_t{1})},
                     3);
  CHECK_THAT(out[0], Near(floats({0.89F, -1.88F})));

  out = evaluate_all(ops::AdaGradUpdate{{}, 2}, {w, g, rate, floats({7, 1})}, 2);
  CHECK_THAT(out[0], Near(floats({0.92F, -1.95F})));
  CHECK(out[1] == floats({23, 2}));
}

TEST_CASE("A lazy update changes only the stored rows, and an eager one equals the dense",
          "[optimizers][sparse]") {
  const bool lazy = GENERATE(true, false);
  const Storage kept_as = GENERATE(dense, row_sparse);
  const ops::Update shared{.weight_decay = 0.1F, .lazy_update = lazy};
  const auto [op, states] = GENERATE_COPY(table<std::any, std::size_t>({
      {ops::SgdUpdate{shared}, 0},
      {ops::SgdUpdate{shared, 0.9F}, 1},
      {ops::AdamUpdate{shared}, 2},
      {ops::AdaGradUpdate{{.lazy_update = lazy}}, 1},
  }));
  CAPTURE(lazy, to_string(kept_as), states);
  constexpr std::int64_t width = 19;
  const Tensor gradient = holey({40, width});
  const SparseTensor rows = SparseTensor::from_dense(row_sparse, gradient);
  std::vector<Tensor> before{holey({40, width})};
  while (before.size() <= states) before.push_back(uniform({40, width}, 0, 1));
  const auto updated = [&](Storage storage, const Value& slopes) {
    std::vector<Value> values{stored_as(storage, before[0]), slopes, Tensor::scalar(0.1F)};
    for (const Tensor& state : std::span(before).subspan(1))
      values.push_back(stored_as(storage, state));
    return evaluate_all(op, values, before.size());
  };
  const Outputs actual = updated(kept_as, rows);
  const Outputs whole = updated(dense, gradient);
  for (std::size_t output = 0; output < before.size(); ++output) {
    Tensor expected = lazy ? before[output] : whole[output];
    for (const std::int64_t row : rows.indices().values<std::int64_t>()) {
      std::copy_n(&whole[output].values<float>()[row * width], width,
                  &expected.edit<float>()[row * width]);
    }
    CHECK(storage_in(actual.value(output)) == kept_as);
    CHECK_THAT(dense_of(actual.value(output)), Near(expected));
  }
}

}  // namespace troupe::test
