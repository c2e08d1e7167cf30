// Multi-head attention, one sentence and head at a time, so that its weights stay in the cache.
// The backward pass computes them again: kept, they would be the largest array of a long batch.
#include <algorithm>

#include "mask.h"
#include "rows.h"

namespace {

class Heads {
 public:
  explicit Heads(const Call& call)
      : queries(call["queries"]),
        keys(call["keys"]),
        values(call["values"]),
        bias(call["bias"]),
        time(call.length("queries", 1)),
        memory(call.length("keys", 1)),
        each(call.setting("heads")),
        count(call.length("queries", 0) * each),
        units(queries.columns / each),
        scale(1 / std::sqrt(float(units))),
        mask_(call, "queries"),
        causal_(call.setting("causal")),
        lengths_(causal_ ? nullptr : call.integers("lengths", 1, memory)) {}

  Size cost() const { return count * (time + 4) * memory * units / 2; }
  // The number of keys that any of a head's queries sees.
  Size seen(Size head) const {
    return lengths_ ? lengths_[head / each] : causal_ ? std::min(time, memory) : memory;
  }
  Matrix by_query(Matrix tokens, Size head) const { return part(tokens, head, time, {0, time}); }
  Matrix by_key(Matrix tokens, Size head) const {
    return part(tokens, head, memory, {0, seen(head)});
  }
  Buffer room() const { return Buffer(time, whole_lines(memory)); }

  Matrix weights(Size head, Matrix room) const {
    Matrix scores = room.columns_in({0, seen(head)});
    if (mask_) prefetch_factors(head);
    multiply(kAlone, by_query(queries, head), transposed(by_key(keys, head)), scores, scale);
    for (Size step : Range{0, time}) {
      Size visible = causal_ ? std::min(step + 1, scores.columns) : scores.columns;
      if (bias) add_scaled(scores[step], bias[head % each] + memory - step, 1, visible);
      softmax(scores[step], visible);
      std::fill(scores[step] + whole_lines(visible), scores[step] + whole_lines(scores.columns), 0);
    }
    return scores;
  }

  Matrix dropped(Size head, Matrix weights, Matrix room) const {
    if (!mask_) return weights;
    for (Size step : Range{0, time}) {
      multiply_add(room[step], weights[step], factors(head, step), nullptr, weights.columns);
    }
    return room.columns_in({0, weights.columns});
  }

  void zero_unseen(Matrix tokens, Size head) const {
    Matrix unseen = part(tokens, head, memory, {seen(head), memory});
    for (Size row : Range{0, unseen.rows}) std::fill_n(unseen[row], units, 0);
  }

  const Matrix queries, keys, values, bias;
  const Size time, memory, each, count, units;
  const float scale;

 private:
  const float* factors(Size head, Size step) const {
    return mask_.factors(head / each * time + step, head % each);
  }

  // They are short rows from all over the bank, so the CPU cannot foresee them.
  void prefetch_factors(Size head) const {
    for (Size step : Range{0, time}) {
      const float* row = factors(head, step);
      for (Size i = 0; i < std::min(seen(head), 8 * kLine); i += kLine)
        __builtin_prefetch(row + i, 0, 2);
    }
  }

  Matrix part(Matrix tokens, Size head, Size length, Range steps) const {
    Size start = head / each * length, column = head % each * units;
    return tokens.rows_in({start + steps.first, start + steps.last})
        .columns_in({column, column + units});
  }

  const Mask mask_;
  const bool causal_;
  const int32_t* lengths_;
};

class Attention : public Operator {
  void shapes(Call& call) const override {
    Size rows = call.length("queries", 0), units = call.setting("units"),
         heads = call.setting("heads");
    if (heads < 1 || units % heads) fail("The number of heads must divide the units.");
    call.expect("queries", {rows, call.length("queries", 1), units});
    for (auto name : {"keys", "values"}) call.expect(name, {rows, call.length("keys", 1), units});
    call.expect_if_given("lengths", {rows});
    call.expect_if_given("bias", {heads, 2 * call.length("keys", 1)});
    if (call.has("bias") && call.length("queries", 1) > call.length("keys", 1)) {
      fail("With a bias, the queries must be the first of the keys' tokens.");
    }
    Mask::check(call, "queries", call.length("keys", 1));
    call.gives("result", call.shape("queries"));
  }

  void forward(Call& call) override {
    Heads heads(call);
    Matrix result = call["result"];
    in_parallel(heads.cost(), [&](Thread thread) {
      Buffer room = heads.room();
      for (Size head : thread.share(heads.count)) {
        Matrix weights = heads.dropped(head, heads.weights(head, room), room);
        multiply(kAlone, weights, heads.by_key(heads.values, head), heads.by_query(result, head));
      }
    });
  }

  void backward(Call& call) override {
    Heads heads(call);
    Matrix d_result = call["d result"], d_queries = call.gradient("queries");
    Matrix d_keys = call.gradient("keys"), d_values = call.gradient("values");
    Buffer by_row(heads.count, heads.bias.columns);  // Of the bias. It is added up in one order.
    Matrix d_biases = by_row;
    in_parallel(2 * heads.cost(), [&](Thread thread) {
      Buffer room = heads.room(), more = heads.room();
      for (Size head : thread.share(heads.count)) {
        Matrix weights = heads.weights(head, room), given = heads.by_query(d_result, head);
        multiply(kAlone, transposed(heads.dropped(head, weights, more)), given,
                 heads.by_key(d_values, head));
        Matrix d_scores = more.matrix().columns_in({0, weights.columns});
        multiply(kAlone, given, transposed(heads.by_key(heads.values, head)), d_scores);
        heads.dropped(head, d_scores, d_scores);
        if (heads.bias) std::fill_n(d_biases[head], heads.bias.columns, 0);
        for (Size step : Range{0, heads.time}) {
          softmax_backward(d_scores[step], weights[step], weights.columns);
          if (!heads.bias) continue;
          add_scaled(d_biases[head] + heads.memory - step, d_scores[step], 1, weights.columns);
        }
        multiply(kAlone, d_scores, heads.by_key(heads.keys, head), heads.by_query(d_queries, head),
                 heads.scale);
        multiply(kAlone, transposed(d_scores), heads.by_query(heads.queries, head),
                 heads.by_key(d_keys, head), heads.scale);
        for (Matrix tokens : {d_keys, d_values}) heads.zero_unseen(tokens, head);
      }
    });
    if (!heads.bias) return;
    Matrix d_bias = call.gradient("bias");
    for (Size head : Range{0, heads.count}) {
      if (head < heads.each) std::fill_n(d_bias[head], heads.bias.columns, 0);
      add_scaled(d_bias[head % heads.each], d_biases[head], 1, heads.bias.columns);
    }
  }
};

const bool registered =
    register_operator<Attention>("attention", {{"queries", "keys", "values", "bias"}});

}  // namespace
