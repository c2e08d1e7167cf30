#include "rows.h"

void add_scaled(float* sums, const float* values, float scale, Size count) {
  for_each_place(count, [=](Size i) { sums[i] += scale * values[i]; });
}

void scaled(float* results, const float* values, float scale, Size count) {
  for_each_place(count, [=](Size i) { results[i] = scale * values[i]; });
}

void multiply_add(float* results, const float* values, const float* factors, const float* terms,
                  Size count) {
  for_each_place(count, [=](Size i) {
    results[i] = values[i] * (factors ? factors[i] : 1) + (terms ? terms[i] : 0);
  });
}

float dot(const float* left, const float* right, Size count) {
  auto product = [=](Size i) { return left[i] * right[i]; };
  return vectorized([=] { return sum_in_lanes(count, product); });
}

float sum(const float* values, Size count) {
  return vectorized([=] { return sum_in_lanes(count, [=](Size i) { return values[i]; }); });
}

float largest(const float* values, Size count) {
  return vectorized([=] {
    float most = -INFINITY;
#pragma omp simd reduction(max : most)
    for (Size i = 0; i < count; ++i) most = values[i] > most ? values[i] : most;
    return most;
  });
}

float exponentials(float* results, const float* values, float shift, Size count) {
  for_each_place(count, [=](Size i) { results[i] = exponential(values[i] - shift); });
  return sum(results, count);
}

void softmax(float* scores, Size count) {
  Size padded = whole_lines(count);
  float* last = scores + padded - kLine;
  int real = scores + count - last;
  for_each_place(kLine, [=](Size i) { last[i] = int(i) < real ? last[i] : -INFINITY; });
  float total = exponentials(scores, scores, largest(scores, padded), padded);
  scaled(scores, scores, 1 / total, padded);
}

void softmax_backward(float* gradient, const float* weights, Size count) {
  float mean = dot(gradient, weights, count);
  for_each_place(count, [=](Size i) { gradient[i] = weights[i] * (gradient[i] - mean); });
}
