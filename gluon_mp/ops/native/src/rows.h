// Arithmetic on rows of floats, as plain loops that the compiler turns into vector code.
#pragma once

#include <cmath>
#include <cstring>

#include "threads.h"

// Compiles a function for AVX-512, for AVX2 and for any x86-64 CPU. The loader picks one.
#if __GNUC__ >= 12
#define VECTORIZED \
  [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), gnu::flatten]]
#else
#define VECTORIZED [[gnu::target_clones("avx512f", "avx2", "default"), gnu::flatten]]
#endif

// The C library's functions take one value at a time. These are within 3e-7, and pass NaN on.
inline float exponential(float x) {
  constexpr float kRound = 12582912 + 127;  // Leaves a whole number and its bias in the low bits.
  float within = x > 88 ? 88 : x, shifted = within * 1.44269504f + kRound, twos = shifted - kRound;
  float rest = within - twos * 0.693359375f + twos * 2.12194440e-4f;
  float series = 1.f / 720;
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f})
    series = series * rest + term;
  uint32_t bits;
  std::memcpy(&bits, &shifted, sizeof bits);
  bits <<= 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return x < -87 ? 0 : series * power;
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
