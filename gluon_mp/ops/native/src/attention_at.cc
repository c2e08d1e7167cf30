// A search's attention: one query in each row, to keys and values that stay where they are.
#include <algorithm>

#include "operator.h"
#include "rows.h"

namespace {

// Every head's product with one key. A head's scores are a row.
void compare(Matrix scores, Size place, const float* query, const float* key, Size units) {
  vectorized([=] {
    for (Size head : Range{0, scores.rows}) {
      const float *left = query + head * units, *right = key + head * units;
      scores[head][place] = sum_in_lanes(units, [=](Size i) { return left[i] * right[i]; });
    }
  });
}

void mix(float* sums, Matrix weights, Size place, const float* value, Size units) {
  vectorized([=] {
    for (Size head : Range{0, weights.rows}) {
      float weight = weights[head][place];
#pragma omp simd
      for (Size i = head * units; i < (head + 1) * units; ++i) sums[i] += weight * value[i];
    }
  });
}

class AttentionAt : public Operator {
  void shapes(Call& call) const override {
    Size rows = call.length("ids", 0), units = call.setting("units"), heads = call.setting("heads");
    if (heads < 1 || units % heads) fail("The number of heads must divide the units.");
    call.expect("ids", {rows, call.length("ids", 1)});
    for (auto name : {"queries", "own_key", "own_value"}) {
      call.expect_if_given(name, {rows, 1, units});
    }
    for (auto name : {"keys", "values"}) {
      call.expect(name, {call.length("keys", 0), call.length("keys", 1), units});
    }
    call.expect_if_given("lengths", {rows});
    call.gives("result", call.shape("queries"));
  }

  void forward(Call& call) override {
    Matrix queries = call["queries"], keys = call["keys"], values = call["values"];
    Matrix own_key = call["own_key"], own_value = call["own_value"], result = call["result"];
    Size most = call.length("ids", 1), heads = call.setting("heads"), width = queries.columns;
    Size units = width / heads;
    const int32_t* ids = call.integers("ids", 0, keys.rows - 1);
    const int32_t* lengths = call.integers("lengths", 1, most);
    in_parallel(2 * result.size() * most, [&](Thread thread) {
      Buffer scores(heads, whole_lines(most + 1)), query(1, width);
      for (Size row : thread.share(result.rows)) {
        Size stored = lengths ? lengths[row] : most, seen = stored + bool(own_key);
        const int32_t* places = ids + row * most;
        scaled(query[0], queries[row], 1 / std::sqrt(float(units)), width);
        for (Size i : Range{0, seen}) {
          compare(scores, i, query[0], i < stored ? keys[places[i]] : own_key[row], units);
        }
        for (Size head : Range{0, heads}) softmax(scores[head], seen);
        std::fill_n(result[row], width, 0);
        for (Size i : Range{0, seen}) {
          mix(result[row], scores, i, i < stored ? values[places[i]] : own_value[row], units);
        }
      }
    });
  }
};

const bool registered = register_operator<AttentionAt>("attention_at", {});

}  // namespace
