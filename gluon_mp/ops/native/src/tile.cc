#include "tile.h"

#include <immintrin.h>

#include <cstring>
#include <utility>

#include "cpu.h"

namespace {

#define UNROLLED _Pragma("GCC unroll 8") for

template <typename Cpu, int kRows, int kPanels>
void compute(const Tile& given) {
  using Floats = typename Cpu::Floats;
  constexpr int kWidth = Cpu::kWidth, kVectors = kPanels * kLine / kWidth;
  const Tile tile = given;  // Results might overwrite the original, for all the compiler knows.
  Floats sums[kRows][kVectors];
  UNROLLED(int row = 0; row < kRows; ++row) {
    UNROLLED(int i = 0; i < kVectors; ++i) {
      __builtin_prefetch(tile.result + row * tile.result_row + i * kWidth);
      sums[row][i] = Floats{};
    }
  }
  const float *left = tile.left, *right = tile.right, *end = right + tile.steps * kLine;
  auto* ahead = reinterpret_cast<const char*>(tile.ahead);
  for (; right != end; left += tile.left_step, right += kLine, ahead += tile.ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    UNROLLED(int half = 0; half < Cpu::kHalves; ++half) {
      UNROLLED(int row = 0; row < kRows; ++row) {
        Floats own;
        Cpu::spread(own, left + row * tile.left_row);
        UNROLLED(int i = 0; i < kVectors; ++i) {
          const float* from = right + i * kWidth / kLine * tile.right_panel + i * kWidth % kLine;
          Floats columns;
          std::memcpy(&columns, from, sizeof columns);
          Cpu::add_product(sums[row][i], own, columns, half);
        }
      }
    }
  }
  UNROLLED(int row = 0; row < kRows; ++row) {
    UNROLLED(int i = 0; i < kVectors; ++i) {
      float* to = tile.result + row * tile.result_row + i * kWidth;
      Floats values = sums[row][i], before;
      if (tile.begun) {  // Last, as small products would be lost in a large sum.
        std::memcpy(&before, tile.begun + row * tile.begun_row + i * kWidth, sizeof before);
        values += before;
      }
      values *= tile.scale;
      if (tile.add) std::memcpy(&before, to, sizeof before), values += before;
      std::memcpy(to, &values, sizeof values);
    }
  }
}

template <typename Cell, int kCount>
struct Vector {
  typedef Cell Type __attribute__((vector_size(kCount * sizeof(Cell))));
};

// Each kind of CPU has a tile that fills its registers. Its `run` is `compute` in its instructions.
template <int kFloats, int kMostPanels>
struct Registers {
  static constexpr int kWidth = kFloats, kPanels = kMostPanels, kHalves = 1;
  using Floats = typename Vector<float, kFloats>::Type;
};

// Two panels, so that any machine can test a tile of several.
struct AnyCpu : Registers<4, 2> {
  static void spread(Floats& all, const float* one) { all = _mm_set1_ps(*one); }
  static void add_product(Floats& sums, const Floats& left, const Floats& right, int) {
    sums += left * right;
  }
  template <typename Cpu, int... kSize>
  [[gnu::flatten]] static void run(const Tile& tile) {
    compute<Cpu, kSize...>(tile);
  }
};

struct Avx2 : Registers<8, 1> {
  [[AVX2]] static void spread(Floats& all, const float* one) { all = _mm256_set1_ps(*one); }
  [[AVX2]] static void add_product(Floats& sums, const Floats& left, const Floats& right, int) {
    sums = _mm256_fmadd_ps(left, right, sums);
  }
  template <typename Cpu, int... kSize>
  [[AVX2, gnu::flatten]] static void run(const Tile& tile) {
    compute<Cpu, kSize...>(tile);
  }
};

struct Avx512 : Registers<16, 4> {
  [[AVX512]] static void spread(Floats& all, const float* one) { all = _mm512_set1_ps(*one); }
  [[AVX512]] static void add_product(Floats& sums, const Floats& left, const Floats& right, int) {
    sums = _mm512_fmadd_ps(left, right, sums);
  }
  template <typename Cpu, int... kSize>
  [[AVX512, gnu::flatten]] static void run(const Tile& tile) {
    compute<Cpu, kSize...>(tile);
  }
};

#if __GNUC__ >= 10
#define HAS_PAIRS (has_avx512() && __builtin_cpu_supports("avx512bf16"))
#define PAIRS gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")
struct Avx512Pairs : Avx512 {
  [[PAIRS]] static void add_product(Floats& sums, const Floats& left, const Floats& right, int) {
    sums = _mm512_dpbf16_ps(sums, (__m512bh)left, (__m512bh)right);
  }
  template <typename Cpu, int... kSize>
  [[PAIRS, gnu::flatten]] static void run(const Tile& tile) {
    compute<Cpu, kSize...>(tile);
  }
};
#else
#define HAS_PAIRS false
using Avx512Pairs = Avx512;
#endif

// What that instruction does: it adds the product of the upper halves, then that of the lower.
template <typename Cpu>
struct ImitatedPairs : Cpu {
  static constexpr int kHalves = 2;
  using Floats = typename Cpu::Floats;
  using Bits = typename Vector<uint32_t, Cpu::kWidth>::Type;

  static void add_product(Floats& sums, const Floats& left, const Floats& right, int half) {
    Floats a = (Floats)(half ? (Bits)left << 16 : (Bits)left >> 16 << 16);
    Floats b = (Floats)(half ? (Bits)right << 16 : (Bits)right >> 16 << 16);
    Cpu::add_product(sums, a, b, 0);
  }
};

template <typename Cpu, int... kSizes>
void of_its_size(const Tile& tile, std::integer_sequence<int, kSizes...>) {
  static constexpr void (*code[])(const Tile&) = {
      Cpu::template run<Cpu, kSizes % kTileRows + 1, kSizes / kTileRows + 1>...};
  code[(tile.panels - 1) * kTileRows + tile.rows - 1](tile);
}

template <typename Cpu>
TileKernel kernel_for() {
  using Sizes = std::make_integer_sequence<int, kTileRows * Cpu::kPanels>;
  return {[](const Tile& tile) { of_its_size<Cpu>(tile, Sizes{}); }, Cpu::kPanels};
}

}  // namespace

// library.py asks this.
extern "C" [[gnu::visibility("default")]] int has_bfloat16() { return bool(HAS_PAIRS); }

TileKernel tile_kernel(Precision precision) {
  if (precision == Precision::kBfloat16) {
    if (has_bfloat16()) return kernel_for<Avx512Pairs>();
    return has_avx2() ? kernel_for<ImitatedPairs<Avx2>>() : kernel_for<ImitatedPairs<AnyCpu>>();
  }
  if (has_avx512()) return kernel_for<Avx512>();
  return has_avx2() ? kernel_for<Avx2>() : kernel_for<AnyCpu>();
}
