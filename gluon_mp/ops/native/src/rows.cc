#include "rows.h"

VECTORIZED void add_scaled(float* sums, const float* values, float scale, Size count) {
#pragma omp simd
  for (Size i = 0; i < count; ++i) sums[i] += scale * values[i];
}

VECTORIZED void scaled(float* results, const float* values, float scale, Size count) {
#pragma omp simd
  for (Size i = 0; i < count; ++i) results[i] = scale * values[i];
}

VECTORIZED void multiply_add(float* results, const float* values, const float* factors,
                             const float* terms, Size count) {
#pragma omp simd
  for (Size i = 0; i < count; ++i) {
    results[i] = values[i] * (factors ? factors[i] : 1) + (terms ? terms[i] : 0);
  }
}

VECTORIZED float dot(const float* left, const float* right, Size count) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (Size i = 0; i < count; ++i) total += left[i] * right[i];
  return total;
}

VECTORIZED float sum(const float* values, Size count) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (Size i = 0; i < count; ++i) total += values[i];
  return total;
}

VECTORIZED float largest(const float* values, Size count) {
  float most = -INFINITY;
#pragma omp simd reduction(max : most)
  for (Size i = 0; i < count; ++i) most = values[i] > most ? values[i] : most;
  return most;
}

VECTORIZED float exponentials(float* results, const float* values, float shift, Size count) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (Size i = 0; i < count; ++i) total += results[i] = exponential(values[i] - shift);
  return total;
}

VECTORIZED void softmax(float* scores, Size count) {
  int real = count, padded = whole_lines(count);
#pragma omp simd
  for (int i = padded - kLine; i < padded; ++i) scores[i] = i < real ? scores[i] : -INFINITY;
  float total = exponentials(scores, scores, largest(scores, padded), padded);
  scaled(scores, scores, 1 / total, padded);
}

VECTORIZED void softmax_backward(float* gradient, const float* weights, Size count) {
  float mean = dot(gradient, weights, count);
#pragma omp simd
  for (Size i = 0; i < count; ++i) gradient[i] = weights[i] * (gradient[i] - mean);
}
