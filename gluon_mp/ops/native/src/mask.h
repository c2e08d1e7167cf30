// Dropout's factors, as ops/dropout.py defines them.
#pragma once

#include "operator.h"

class Mask {
 public:
  // For the first `channels` of values that are (rows, time, ...).
  static void check(const Call& call, Name values, Size channels) {
    if (!call.has("bank")) return;
    call.expect(values, {call.length(values, 0), call.length(values, 1), call.length(values, 2)});
    Size time = std::max(call.length(values, 1), call.length("starts", 1));
    for (auto name : {"starts", "strides"}) call.expect(name, {call.length(values, 0), time});
    call.expect("bank", {call.length("bank", 0), std::max(channels, call.length("bank", 1))});
  }

  Mask(const Call& call, Name values)
      : starts_(call["starts"]), strides_(call["strides"]), bank_(call["bank"]) {
    if (!bank_) return;
    time_ = call.length(values, 1);
    site_ = call.setting("site");
    if (site_ < 0) fail("A mask's site cannot be negative.");
    for (Matrix keys : {starts_, strides_}) {
      for (Size i : Range{0, keys.size()}) {
        if (!(keys.data[i] >= 0 && keys.data[i] < bank_.rows)) {
          fail("A mask's starts and strides must be rows of its bank.");
        }
      }
    }
  }

  explicit operator bool() const { return bool(bank_); }

  // Null if nothing is dropped. The token is `row x time + step`.
  const float* factors(Size token, Size head = 0) const {
    if (!bank_) return nullptr;
    Size row = token / time_, step = token % time_;
    return bank_[(Size(starts_[row][step]) + (site_ + head) * Size(strides_[row][step])) %
                 bank_.rows];
  }

 private:
  Matrix starts_, strides_, bank_;
  Size time_ = 1, site_ = 0;
};
