#include "threads.h"

#include <omp.h>
#include <pthread.h>
#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr Size kWorthAThread = 1 << 13;
// Many CPUs take a hundred times as long over numbers below 1e-38, so those count as zero.
constexpr unsigned kFlushDenormals = 0x8040;
// A waiting thread spins for some microseconds, then offers its core to others, and then sleeps.
constexpr int kSpins = 1000;
// Longer than Python takes between two steps of a search.
constexpr std::chrono::microseconds kAwake(1000);

thread_local bool in_a_share = false;  // Then the other threads are busy too.

void run_share(const std::function<void(Thread)>& work, Thread thread) {
  struct Restore {
    unsigned modes = _mm_getcsr();
    bool nested = std::exchange(in_a_share, true);
    ~Restore() { _mm_setcsr(modes), in_a_share = nested; }
  } restore;
  _mm_setcsr(restore.modes | kFlushDenormals);
  work(thread);
}

// A thread's helpers. Whoever is free takes the next share, so nobody waits for a helper that is
// asleep or has lost its core. OpenMP's teams do wait, and they hang after a fork.
class Team {
 public:
  ~Team() {
    ended_ = true;
    wake();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(Size count, const std::function<void(Thread)>& work) {
    while (Size(helpers_.size()) < count - 1) helpers_.emplace_back([this] { help(); });
    work_ = &work, count_ = count, unfinished_ = count, untaken_ = count;
    wake();
    take_shares();
    wait_until([this] { return !unfinished_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void help() {
    while (wait_until([this] { return untaken_ || ended_; }), !ended_) take_shares();
  }

  void take_shares() {
    while (Size left = untaken_) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      try {
        run_share(*work_, {count_ - left, count_});
      } catch (...) {
        std::lock_guard lock(mutex_);
        error_ = std::current_exception();
      }
      if (!--unfinished_) wake();
    }
  }

  template <typename Condition>
  void wait_until(Condition holds) {
    for (int turn = 0; turn < kSpins && !holds(); ++turn) _mm_pause();
    using Clock = std::chrono::steady_clock;
    for (auto end = Clock::now() + kAwake; !holds(); std::this_thread::yield()) {
      if (Clock::now() < end) continue;
      std::unique_lock lock(mutex_);
      ++asleep_;
      if (!holds()) changed_.wait(lock);
      --asleep_, end = Clock::now() + kAwake;
    }
  }

  void wake() {
    if (!asleep_) return;
    std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

  const std::function<void(Thread)>* work_ = nullptr;
  Size count_ = 0;
  std::atomic<Size> untaken_ = 0, unfinished_ = 0, asleep_ = 0;
  std::atomic<bool> ended_ = false;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::thread> helpers_;
};

thread_local std::unique_ptr<Team> team;
// A child has none of the helpers, so it must not join them.
const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] { (void)team.release(); });

}  // namespace

Range Thread::share(Size total, Size step) const {
  Size steps = (total + step - 1) / step;
  auto start = [&](Size thread) { return std::min(total, steps * thread / count * step); };
  return {start(index), start(index + 1)};
}

void in_parallel(Size cost, const std::function<void(Thread)>& work) {
  Size count = std::clamp<Size>(cost / kWorthAThread, 1, omp_get_max_threads());
  if (count == 1 || in_a_share) return run_share(work, kAlone);
  if (!team) team = std::make_unique<Team>();
  team->run(count, work);
}
