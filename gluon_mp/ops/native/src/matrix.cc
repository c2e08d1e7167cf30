#include "matrix.h"

#include <algorithm>

#include "operator.h"
#include "rows.h"

namespace {

// Each thread reads its rows of one factor and its columns of the other, so squares are best.
Block block_of(Thread thread, Size rows, Size columns) {
  auto read = [&](Size down) { return rows / down + columns / (thread.count / down); };
  Size down = thread.count;
  for (Size other = 1; other < thread.count; ++other) {
    if (thread.count % other == 0 && read(other) < read(down)) down = other;
  }
  return {Thread{thread.index % down, down}.share(rows),
          Thread{thread.index / down, thread.count / down}.share(columns, kLine)};
}

}  // namespace

Sgemm sgemm;

Block multiply(Thread thread, Factor left, Factor right, Target result, float scale) {
  auto [rows, columns] = block_of(thread, result.rows, result.columns);
  if (!result || !rows.size() || !columns.size()) return {};
  Matrix a = left.transposed ? left.stored.columns_in(rows) : left.stored.rows_in(rows);
  Matrix b = right.transposed ? right.stored.rows_in(columns) : right.stored.columns_in(columns);
  Matrix c = result.rows_in(rows).columns_in(columns);
  if (sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', c.rows, c.columns,
            left.transposed ? a.rows : a.columns, scale, a.data, a.stride, b.data, b.stride,
            result.add, c.data, c.stride)) {
    fail("oneDNN could not multiply two matrices. Memory may have run out.");
  }
  return {rows, columns};
}

void sum_rows(Thread thread, Matrix matrix, float* sums, const float* weights) {
  Range columns = thread.share(matrix.columns, kLine);
  if (!sums || !columns.size()) return;
  Matrix own = matrix.columns_in(columns);
  std::fill_n(sums += columns.first, own.columns, 0);
  for (Size row : Range{0, own.rows}) {
    add_scaled(sums, own[row], weights ? weights[row] : 1, own.columns);
  }
}
