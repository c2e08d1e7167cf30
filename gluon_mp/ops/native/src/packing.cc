#include "packing.h"

#include <algorithm>

#include "rows.h"

namespace {

// To the nearest, and from a tie to the even one. The result is in the upper half.
inline uint32_t rounded(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return value != value ? 0x7fc00000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

inline float pair_of(float first, float second) {
  uint32_t bits = rounded(first) >> 16 | rounded(second);
  std::memcpy(&first, &bits, sizeof bits);
  return first;
}

void pair_columns(Matrix from, Matrix to) {
  for (Size row : Range{0, from.rows}) {
    float *values = from[row], *cells = to[row];
#pragma omp simd
    for (Size i = 0; i < from.columns / 2; ++i)
      cells[i] = pair_of(values[2 * i], values[2 * i + 1]);
    if (from.columns % 2) cells[to.columns - 1] = pair_of(values[from.columns - 1], 0);
  }
}

void pair_rows(Matrix from, Matrix to) {
  for (Size row : Range{0, from.rows / 2}) {
    float *first = from[2 * row], *second = from[2 * row + 1], *cells = to[row];
#pragma omp simd
    for (Size i = 0; i < from.columns; ++i) cells[i] = pair_of(first[i], second[i]);
  }
  for (Size i : Range{0, from.rows % 2 * from.columns}) {
    to[to.rows - 1][i] = pair_of(from[from.rows - 1][i], 0);
  }
}

// Eight rows of eight values become eight columns of a panel.
inline void turn_square(const float* from, Size stride, float* to) {
  typedef float Row __attribute__((vector_size(32), aligned(4), may_alias));
  typedef int Places __attribute__((vector_size(32)));
  Row a[8], b[8];
  for (int i = 0; i < 8; ++i) a[i] = *(const Row*)(from + i * stride);
  for (int i : {0, 2, 4, 6}) {
    b[i] = __builtin_shuffle(a[i], a[i + 1], Places{0, 8, 1, 9, 4, 12, 5, 13});
    b[i + 1] = __builtin_shuffle(a[i], a[i + 1], Places{2, 10, 3, 11, 6, 14, 7, 15});
  }
  for (int i = 0; i < 4; ++i) {
    int first = i / 2 * 4 + i % 2;
    a[2 * i] = __builtin_shuffle(b[first], b[first + 2], Places{0, 1, 8, 9, 4, 5, 12, 13});
    a[2 * i + 1] = __builtin_shuffle(b[first], b[first + 2], Places{2, 3, 10, 11, 6, 7, 14, 15});
  }
  for (int i = 0; i < 4; ++i) {
    Row *lower = (Row*)(to + i * kLine), *upper = (Row*)(to + (i + 4) * kLine);
    *lower = __builtin_shuffle(a[i], a[i + 4], Places{0, 1, 2, 3, 8, 9, 10, 11});
    *upper = __builtin_shuffle(a[i], a[i + 4], Places{4, 5, 6, 7, 12, 13, 14, 15});
  }
}

void panels_of_rows(Matrix from, float* panels) {
  Size steps = from.columns;
  for (Size first = 0; first < whole_lines(from.rows); first += 8) {
    float* to = panels + first / kLine * panel_size(steps) + first % kLine;
    Size rows = std::clamp<Size>(from.rows - first, 0, 8), step = 0;
    for (; rows == 8 && step + 8 <= steps; step += 8) {
      // Half of the next rows' lines at each turn: weights come from far away.
      for (Size row = first + 8 + step / 2 % 8, last = row + 4; row < std::min(last, from.rows);
           ++row) {
        __builtin_prefetch(from[row] + step);
      }
      turn_square(from[first] + step, from.stride, to + step * kLine);
    }
    for (; step < steps; ++step) {
      std::fill_n(to + step * kLine, 8, 0);
      for (Size row = 0; row < rows; ++row) to[step * kLine + row] = from[first + row][step];
    }
  }
}

// The columns are cut into groups of kWidth, which start `size` floats apart.
template <Size kWidth>
void cut_columns(Matrix from, float* groups, Size size) {
  constexpr Size kAhead = 8;  // Rows are too far apart for the CPU to foresee them.
  for (Size step : Range{0, from.rows}) {
    float *to = groups + step * kWidth, *values = from[step];
    float* later = from[std::min(step + kAhead, from.rows - 1)];
    Size column = 0;
    for (; column + kWidth <= from.columns; column += kWidth, to += size) {
      __builtin_prefetch(later + column);
      std::memcpy(to, values + column, kWidth * sizeof(float));
    }
    if (column == from.columns) continue;
    std::fill_n(to, kWidth, 0);
    std::copy(values + column, values + from.columns, to);
  }
}

}  // namespace

Factor in_pairs(Factor factor, float* room) {
  Matrix from = factor.stored, to = {room, from.rows, from.columns};
  (factor.transposed ? to.columns : to.rows) = steps_in(factor.rows(), Precision::kBfloat16);
  to.stride = to.columns;
  vectorized([=] { factor.transposed ? pair_columns(from, to) : pair_rows(from, to); });
  return {to, factor.transposed};
}

void pack_panels(Factor right, float* panels) {
  vectorized([=] {
    if (right.transposed) return panels_of_rows(right.stored, panels);
    cut_columns<kLine>(right.stored, panels, panel_size(right.rows()));
  });
}

void pack_strips(Matrix left, float* strips) {
  constexpr Size kAtOnce = 8 * kTileRows;
  for (Size first = 0; first < left.columns; first += kAtOnce) {
    Matrix some = left.columns_in({first, std::min(first + kAtOnce, left.columns)});
    cut_columns<kTileRows>(some, strips + first * left.rows, kTileRows * left.rows);
  }
}
