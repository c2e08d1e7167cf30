// Arithmetic on rows of floats, as plain loops that the compiler turns into vector code.
#pragma once

#include <cmath>
#include <cstring>

#include "cpu.h"
#include "threads.h"

// Calls `use(i)` for each place below `count`. No call may depend on another.
template <typename Use>
void for_each_place(Size count, Use use) {
  vectorized([=] {
#pragma omp simd
    for (Size i = 0; i < count; ++i) use(i);
  });
}

// The sum of `term(i)` below `count`, in one order at any width of vector: each of kLine lanes
// takes every kLine-th term, and then the upper half of the lanes is added to the lower.
template <typename Term>
auto sum_in_lanes(Size count, Term term) {
  using Value = decltype(term(0));
  Value lanes[kLine] = {};
  Size first = 0;
  for (; first + kLine <= count; first += kLine) {
#pragma omp simd
    for (int i = 0; i < kLine; ++i) lanes[i] += term(first + i);
  }
  Value eight[8], four[4];
#pragma omp simd
  for (int i = 0; i < 8; ++i) eight[i] = lanes[i] + lanes[i + 8];
#pragma omp simd
  for (int i = 0; i < 4; ++i) four[i] = eight[i] + eight[i + 4];
  Value total = (four[0] + four[2]) + (four[1] + four[3]);
  for (; first < count; ++first) total += term(first);
  return total;
}

// The C library's functions take one value at a time. These are within 3e-7, and pass NaN on.
inline float exponential(float x) {
  constexpr float kRound = 12582912 + 127;  // Leaves a whole number and its bias in the low bits.
  float within = x > 88 ? 88 : x, shifted = within * 1.44269504f + kRound, twos = shifted - kRound;
  float rest = within - twos * 0.693359375f + twos * 2.12194440e-4f;
  float square = rest * rest;  // In pairs of terms, which need not wait for each other.
  float upper = (1.f / 24 + rest * (1.f / 120)) + square * (1.f / 720);
  float series = 1 + (rest + square * ((1.f / 2 + rest * (1.f / 6)) + square * upper));
  uint32_t bits;
  std::memcpy(&bits, &shifted, sizeof bits);
  bits <<= 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return x < -87 ? 0 : series * power;
}

// Of a positive number, as twice the inverse hyperbolic tangent of a small ratio.
inline float logarithm(float x) {
  if (!std::isfinite(x)) return x;
  int twos;
  double digits = std::frexp(x, &twos), series = 0;
  if (digits < 0.7) digits *= 2, --twos;
  double ratio = (digits - 1) / (digits + 1);
  for (int order = 13; order > 0; order -= 2) series = series * ratio * ratio + 2.0 / order;
  return twos * 0.6931471805599453 + ratio * series;
}

inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

inline float hyperbolic_tangent(float x) {
  float square = x * x, series = 62.f / 2835;
  for (float term : {-17.f / 315, 2.f / 15, -1.f / 3, 1.f}) series = series * square + term;
  return square < 0.09f ? x * series : 2 * sigmoid(2 * x) - 1;
}

void add_scaled(float* sums, const float* values, float scale, Size count);
void scaled(float* results, const float* values, float scale, Size count);
// values x factors + terms. Without factors or terms, those are left out.
void multiply_add(float* results, const float* values, const float* factors, const float* terms,
                  Size count);
float dot(const float* left, const float* right, Size count);
float sum(const float* values, Size count);
float largest(const float* values, Size count);
// exp(values - shift). Returns their sum.
float exponentials(float* results, const float* values, float shift, Size count);

inline Size whole_lines(Size count) { return (count + kLine - 1) / kLine * kLine; }
// In place, over the first `count` scores. The row has `whole_lines(count)`; the rest become 0.
void softmax(float* scores, Size count);
// In place, from the gradient of the weights to that of the scores.
void softmax_backward(float* gradient, const float* weights, Size count);
