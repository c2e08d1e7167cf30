// Code for each kind of CPU, and the choice among them.
//
// No value may depend on that choice, or on the compiler. So setup.py forbids it to fuse a product
// with a sum, sums have fixed lanes (rows.h), and no function of the C library gives a value. Only
// the tiles of products fuse, always, and so they round otherwise on a CPU without FMA.
#pragma once

#include <cstdlib>
#include <string_view>

#define AVX2 gnu::target("avx2,fma")
#define AVX512 gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")

inline const bool kOnlyAvx2 = [] {
  const char* limit = std::getenv("GLUON_MP_ONLY_AVX2");
  return limit && std::string_view(limit) == "1";
}();

inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

inline bool has_avx512() {
  return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && !kOnlyAvx2;
}

template <typename Work>
[[AVX512, gnu::flatten]] auto with_avx512(Work work) {
  return work();
}

template <typename Work>
[[AVX2, gnu::flatten]] auto with_avx2(Work work) {
  return work();
}

template <typename Work>
[[gnu::noinline, gnu::flatten]] auto with_any_cpu(Work work) {
  return work();
}

// Compiles `work` for AVX-512, for AVX2 and for any x86-64 CPU, and runs the best of those.
template <typename Work>
auto vectorized(Work work) {
  return has_avx512() ? with_avx512(work) : has_avx2() ? with_avx2(work) : with_any_cpu(work);
}
