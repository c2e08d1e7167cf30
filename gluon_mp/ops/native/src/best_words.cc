// The layer onto the vocabulary, with each token's likeliest words.
#include "logits.h"

namespace {

// The best first, and of equals the lower id. Most blocks hold nothing better, and are skipped.
void select(const float* logits, Size words, float* best, int32_t* ids, Size count) {
  constexpr Size kBlock = 128;
  for (Size first = 0; first < words; first += kBlock) {
    Range block = {first, std::min(first + kBlock, words)};
    if (first >= count && !(largest(logits + first, block.size()) > best[count - 1])) continue;
    for (Size word : block) {
      if (word >= count && !(logits[word] > best[count - 1])) continue;
      Size place = std::min(word, count - 1);
      for (; place && logits[word] > best[place - 1]; --place) {
        best[place] = best[place - 1], ids[place] = ids[place - 1];
      }
      best[place] = logits[word], ids[place] = word;
    }
  }
}

class BestWords : public Operator {
  void shapes(Call& call) const override {
    Size tokens = check_output_layer(call), count = call.setting("count");
    if (count < 1 || count > call.length("weight", 0)) fail("count must be from 1 to the words.");
    for (auto name : {"log_p", "ids"}) call.gives(name, {tokens, count});
  }

  void forward(Call& call) override {
    Matrix best = call["log_p"];
    auto* ids = static_cast<int32_t*>(call.get("ids").data);
    Size words = call.length("weight", 0), count = best.columns;
    for_each_token(call, {}, [&](Size token, float* logits) {
      select(logits, words, best[token], ids + token * count, count);
      float most = best[token][0], log_total = logarithm(exponentials(logits, logits, most, words));
      for (Size i : Range{0, count}) best[token][i] = best[token][i] - most - log_total;
    });
  }
};

const bool registered = register_operator<BestWords>("best_words", {});

}  // namespace
