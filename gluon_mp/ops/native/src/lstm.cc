// One direction of an LSTM layer. With lengths, a row's state passes over its padding unchanged.
#include "recurrence.h"

namespace {

class Lstm : public Recurrence {
  void shapes(Call& call) const override {
    recurrent_shapes(call, 0);
    call.expect_if_given("lengths", {call.length("inputs", 0)});
  }

  void forward(Call& call) override {
    start(call);
    const int32_t* lengths = call.integers("lengths", 1, time_);
    bool reverse = call.setting("reverse");
    in_parallel(cost(), [&](Thread thread) {
      Range rows = thread.share(rows_);
      Buffer recurrent(rows.size(), 4 * units_);
      for (Size i : Range{0, time_}) {
        multiply(kAlone, hidden_.rows_in(rows), h2h_, recurrent.matrix());
        advance(rows, reverse ? time_ - 1 - i : i, recurrent, lengths);
      }
    });
    h2h_ = {};
  }

  void backward(Call& call) override {
    start_backward(call);
    const int32_t* lengths = call.integers("lengths", 1, time_);
    bool reverse = call.setting("reverse");
    in_parallel(cost(), [&](Thread thread) {
      for (Size i : Range{0, time_})
        retreat(thread.share(rows_), reverse ? i : time_ - 1 - i, lengths);
    });
    finish_backward(call);
  }
};

const bool registered = register_operator<Lstm>(
    "lstm", {{"inputs", "hidden", "cell", "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias"}});

}  // namespace
