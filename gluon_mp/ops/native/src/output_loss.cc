// The layer onto the vocabulary, with each token's cross-entropy.
#include "logits.h"

namespace {

class OutputLoss : public Operator {
  void shapes(Call& call) const override {
    Size tokens = check_output_layer(call);
    call.expect("labels", {tokens});
    call.gives("losses", {tokens});
  }

  void forward(Call& call) override {
    Size words = call.length("weight", 0);
    const int32_t* labels = call.integers("labels", 0, words - 1);
    float *losses = call["losses"].data, smoothing = call.setting("smoothing");
    if (call.recording) slopes_ = Buffer(call.length("hidden", 0), whole_lines(words));
    for_each_token(call, slopes_, [&](Size token, float* logits) {
      float most = largest(logits, words),
            wanted = (1 - smoothing) * (logits[labels[token]] - most);
      if (smoothing) wanted += smoothing * (sum(logits, words) / words - most);
      float total = exponentials(logits, logits, most, words);
      losses[token] = logarithm(total) - wanted;
      if (!call.recording) return;
      float scale = 1 / total, spread = smoothing / words;
      for_each_place(words, [=](Size i) { logits[i] = logits[i] * scale - spread; });
      logits[labels[token]] -= 1 - smoothing;
    });
  }

  // A token's gradient scales its row of the slopes. It is applied to the narrow factors instead.
  void backward(Call& call) override {
    Matrix hidden = call["hidden"], weight = call["weight"], d_hidden = call.gradient("hidden");
    Matrix slopes = slopes_.matrix().columns_in({0, weight.rows});
    float *given = call["d losses"].data, *d_bias = call.gradient("bias").data;
    Buffer weighted(hidden.rows, hidden.columns);
    for (Size i : Range{0, hidden.rows}) scaled(weighted[i], hidden[i], given[i], hidden.columns);
    in_parallel(2 * product_cost(hidden.rows, weight.rows, hidden.columns), [&](Thread thread) {
      sum_rows(thread, slopes, d_bias, given);
      multiply(thread, call.precision(), transposed(slopes), weighted.matrix(),
               call.target("weight"));
      auto [rows, columns] = multiply(thread, call.precision(), slopes, weight, d_hidden);
      for (Size i : rows) {
        scaled(d_hidden[i] + columns.first, d_hidden[i] + columns.first, given[i], columns.size());
      }
    });
  }

  Buffer slopes_;  // Of each token's loss, by its logits.
};

const bool registered =
    register_operator<OutputLoss>("output_loss", {{"hidden", "weight", "bias"}});

}  // namespace
