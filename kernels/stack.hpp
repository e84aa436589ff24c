#pragma once

#include <vector>

#include "graph/ir/control.hpp"
#include "kernels/context.hpp"

namespace troupe::kernels {

/// Gathers one step output of a loop, a row for each iteration.
class Stack {
 public:
  /// There will be at most `most_rows`. If `exact`, room for them all is made at once; otherwise it
  /// doubles as they come. `expected` is the type that steps are thought to have.
  Stack(const Context& context, std::int64_t most_rows, bool exact, const Type& expected);

  /// Where a row lies, for its producer to write straight into. Null until the shape is known.
  Tensor place_of(std::int64_t row);
  /// Takes the next row, and copies it unless it is in its place. Throws if its shape is new.
  void append(const Tensor& step);
  /// The same for several, which lie along the first axis of `steps`.
  void append_all(const Tensor& steps);

  /// The rows as one tensor, followed by zeros up to `length`. There must have been one at least.
  Tensor finish(const ops::Loop::Direction& direction, std::int64_t length);

 private:
  struct Block {
    std::int64_t first_row;
    Tensor rows;
  };

  void expect(DType dtype, const Shape& shape);
  /// Throws if the shape is new and there are rows already.
  void admit(DType dtype, const Shape& shape);
  /// The block that holds a row, which is made if need be.
  const Block& block_of(std::int64_t row);

  const Context* context_;
  std::int64_t most_rows_;
  bool exact_;
  DType dtype_ = DType::undefined;
  Shape shape_;
  std::int64_t row_size_ = 0;
  std::vector<Block> blocks_;
  std::int64_t capacity_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace troupe::kernels
