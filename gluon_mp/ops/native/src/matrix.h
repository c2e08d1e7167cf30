// Matrices and their products. The depth alone decides the order of a value's sum. So it has the
// same bits whatever the other rows and columns, and whichever thread computes it.
#pragma once

#include <cstdlib>
#include <memory>
#include <string>

#include "tile.h"

[[noreturn]] void fail(const std::string& message);

struct Matrix {
  float* data = nullptr;
  Size rows = 0, columns = 0, stride = 0;

  explicit operator bool() const { return data; }
  float* operator[](Size row) const { return data + row * stride; }
  Size size() const { return rows * columns; }
  Matrix rows_in(Range range) const {
    return {(*this)[range.first], range.size(), columns, stride};
  }
  Matrix columns_in(Range range) const { return {data + range.first, rows, range.size(), stride}; }
  // Of rows that are (sentences, time): those of one step.
  Matrix at_step(Size step, Size time) const {
    return {(*this)[step], rows / time, columns, stride * time};
  }
};

// Floats without values. They start on a cache line.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Size rows, Size columns);
  operator Matrix() const { return matrix_; }
  explicit operator bool() const { return bool(owned_); }
  float* operator[](Size row) const { return matrix_[row]; }
  Matrix matrix() const { return matrix_; }

 private:
  struct Free {
    void operator()(float* data) const { std::free(data); }
  };
  std::unique_ptr<float, Free> owned_;
  Matrix matrix_;
};

// A factor of a product.
struct Factor {
  Factor(Matrix matrix, bool transposed = false) : stored(matrix), transposed(transposed) {}
  Size rows() const { return transposed ? stored.columns : stored.rows; }
  Size columns() const { return transposed ? stored.rows : stored.columns; }
  Factor flipped() const { return {stored, !transposed}; }
  Factor part(Range rows, Range columns) const {
    if (transposed) std::swap(rows, columns);
    return {stored.rows_in(rows).columns_in(columns), transposed};
  }

  Matrix stored;
  bool transposed;
};

inline Factor transposed(Matrix matrix) { return {matrix, true}; }

// Where a result goes. Without data, it is not computed.
struct Target : Matrix {
  Target(Matrix matrix = {}, bool add = false) : Matrix(matrix), add(add) {}
  Target columns_in(Range range) const {
    return {data ? Matrix::columns_in(range) : Matrix{}, add};
  }
  bool add;
  const float* bias = nullptr;  // For each column, what is added to its sums.
};

inline Target with_bias(Target target, const float* bias) { return target.bias = bias, target; }
inline Target added_to(Matrix matrix) { return {matrix, true}; }

// A right factor that serves many small products, and so is rounded and rearranged only once.
struct Packed {
  Packed() = default;
  Packed(Factor right, Precision precision);
  // For one product, which packs as it goes unless the factor is frozen. Call it before
  // `in_parallel`, where threads would wait for each other to look that up.
  static Packed if_frozen(Factor right, Precision precision);

  Factor factor = Matrix{};
  Precision precision = Precision::kFloat32;
  std::shared_ptr<const Buffer> panels;
};

struct Block {
  Range rows, columns;
};

// Computes this thread's block of `scale x left x right`, and says which that is.
Block multiply(Thread thread, Factor left, Factor right, Target result, float scale = 1);
Block multiply(Thread thread, Precision precision, Factor left, Factor right, Target result);
Block multiply(Thread thread, Factor left, const Packed& right, Target result);
// This thread's columns of the sum of the rows, each times its weight if there are any.
void sum_rows(Thread thread, Matrix matrix, float* sums, const float* weights = nullptr);

// For `in_parallel`.
inline Size product_cost(Size rows, Size columns, Size depth) {
  return (rows + kLine) * columns * depth / kLine;
}
