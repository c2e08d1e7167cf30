// No result may depend on the number of threads. So one thread makes a whole sum, or a sum has
// parts that its size alone decides.
#pragma once

#include <cstdint>
#include <functional>

using Size = int64_t;
constexpr Size kLine = 16;  // Floats in a cache line, and in the widest vector.

struct Range {
  Size first, last;

  struct Iterator {
    Size at;
    Size operator*() const { return at; }
    void operator++() { ++at; }
    bool operator!=(Iterator end) const { return at < end.at; }
  };
  Iterator begin() const { return {first}; }
  Iterator end() const { return {last}; }
  Size size() const { return last - first; }
};

struct Thread {
  Size index, count;

  // This thread's part of `total` things. It starts at a multiple of `step`, and may be empty.
  Range share(Size total, Size step = 1) const;
};

constexpr Thread kAlone = {0, 1};

// `cost` is about the number of floats that the work touches. Little work gets few threads.
void in_parallel(Size cost, const std::function<void(Thread)>& work);
