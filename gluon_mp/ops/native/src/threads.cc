#include "threads.h"

#include <omp.h>
#include <xmmintrin.h>

#include <algorithm>
#include <exception>

namespace {

constexpr Size kWorthAThread = 1 << 15;
// Many CPUs take a hundred times as long over numbers below 1e-38, so those count as zero.
constexpr unsigned kFlushDenormals = 0x8040;

}  // namespace

Range Thread::share(Size total, Size step) const {
  Size steps = (total + step - 1) / step;
  auto start = [&](Size thread) { return std::min(total, steps * thread / count * step); };
  return {start(index), start(index + 1)};
}

void in_parallel(Size cost, const std::function<void(Thread)>& work) {
  // All threads or one: libgomp ends the threads that a smaller team leaves out.
  Size wanted = std::clamp<Size>(cost / kWorthAThread, 1, omp_get_max_threads());
  std::exception_ptr error;
#pragma omp parallel if (wanted > 1)
  if (Size index = omp_get_thread_num(); index < wanted) {
    unsigned modes = _mm_getcsr();
    _mm_setcsr(modes | kFlushDenormals);
    try {
      work({index, std::min<Size>(wanted, omp_get_num_threads())});
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
    _mm_setcsr(modes);
  }
  if (error) std::rethrow_exception(error);
}
