// Views of matrices, and their products, which oneDNN computes.
#pragma once

#include "threads.h"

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

// A factor of a product.
struct Factor {
  Factor(Matrix matrix, bool transposed = false) : stored(matrix), transposed(transposed) {}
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
};

inline Target added_to(Matrix matrix) { return {matrix, true}; }

// oneDNN's dnnl_sgemm.
using Sgemm = int (*)(char, char, Size, Size, Size, float, const float*, Size, const float*, Size,
                      float, float*, Size);
extern Sgemm sgemm;

struct Block {
  Range rows, columns;
};

// Computes this thread's block of `scale x left x right`, and says which that is.
Block multiply(Thread thread, Factor left, Factor right, Target result, float scale = 1);
// This thread's columns of the sum of the rows, each times its weight if there are any.
void sum_rows(Thread thread, Matrix matrix, float* sums, const float* weights = nullptr);

// For `in_parallel`.
inline Size product_cost(Size rows, Size columns, Size depth) {
  return (rows + kLine) * columns * depth / kLine;
}
