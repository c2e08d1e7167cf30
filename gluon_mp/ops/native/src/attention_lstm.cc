// An LSTM that reads each input joined with what its last output attended to.
#include <algorithm>

#include "recurrence.h"
#include "rows.h"

namespace {

class AttentionLstm : public Recurrence {
  void shapes(Call& call) const override {
    Size rows = call.length("inputs", 0), units = call.setting("units");
    recurrent_shapes(call, units);
    call.expect("attended", {rows, units});
    for (auto name : {"keys", "values"}) call.expect(name, {rows, call.length("keys", 1), units});
    call.expect("lengths", {rows});
    call.gives("read", call.shape("outputs"));
  }

  void forward(Call& call) override {
    start(call);
    take_memory(call);
    Matrix first = call["attended"], read = call["read"];
    Packed read_weight(transposed(read_weight_), call.precision());
    weights_ = Buffer(rows_ * time_, whole_lines(length_));
    read_before_ = Buffer(rows_ * time_, units_);
    in_parallel(2 * cost(), [&](Thread thread) {
      Range rows = thread.share(rows_);
      Buffer recurrent(rows.size(), 4 * units_);
      for (Size step : Range{0, time_}) {
        Matrix before = step ? at(read, rows, step - 1) : first.rows_in(rows);
        copy(before, at(read_before_, rows, step));
        multiply(kAlone, hidden_.rows_in(rows), h2h_, recurrent.matrix());
        multiply(kAlone, before, read_weight, added_to(recurrent));
        advance(rows, step, recurrent);
        for (Size row : rows) {
          float* weights = weights_[row * time_ + step];
          compare(weights, hidden_[row], of(keys_, row));
          softmax(weights, lengths_[row]);
          std::fill_n(read[row * time_ + step], units_, 0);
          mix(read[row * time_ + step], weights, of(values_, row));
        }
      }
    });
    h2h_ = {};
  }

  void backward(Call& call) override {
    start_backward(call);
    take_memory(call);
    Matrix given = call["d read"], d_before = call.gradient("attended");
    Matrix d_keys = call.gradient("keys"), d_values = call.gradient("values");
    Packed read_weight(read_weight_, call.precision());
    Buffer d_read(rows_ * time_, units_), d_scores(rows_ * time_, length_);
    in_parallel(2 * cost(), [&](Thread thread) {
      Range rows = thread.share(rows_);
      copy({}, d_before.rows_in(rows));
      for (Size step = time_ - 1; step >= 0; --step) {
        for (Size row : rows) {
          Size token = row * time_ + step;
          multiply_add(d_read[token], given[token], nullptr, d_before[row], units_);
          compare(d_scores[token], d_read[token], of(values_, row));
          softmax_backward(d_scores[token], weights_[token], lengths_[row]);
          mix(d_hidden_[row], d_scores[token], of(keys_, row));
        }
        retreat(rows, step);
        multiply(kAlone, at(d_gates_, rows, step), read_weight, d_before.rows_in(rows));
      }
      for (Size row : rows) {
        Range tokens = {row * time_, (row + 1) * time_}, seen = {0, lengths_[row]};
        auto spread = [&](Matrix weights, Matrix vectors, Matrix memory) {
          copy({}, memory.rows_in({row * length_ + seen.last, (row + 1) * length_}));
          multiply(kAlone, transposed(weights.rows_in(tokens).columns_in(seen)),
                   vectors.rows_in(tokens), of(memory, row));
        };
        spread(d_scores, call["outputs"], d_keys);
        spread(weights_, d_read, d_values);
      }
    });
    in_parallel(cost(), [&](Thread thread) {
      multiply(thread, call.precision(), transposed(d_gates_), read_before_.matrix(),
               call.target("i2h_weight").columns_in(read_columns_));
    });
    finish_backward(call);
  }

  void take_memory(const Call& call) {
    keys_ = call["keys"], values_ = call["values"];
    length_ = call.length("keys", 1);
    lengths_ = call.integers("lengths", 1, length_);
    read_columns_ = {call.length("inputs", 2), call.length("i2h_weight", 1)};
    read_weight_ = call["i2h_weight"].columns_in(read_columns_);
  }

  // The real tokens of a row's sentence.
  Matrix of(Matrix memory, Size row) const {
    Size start = row * length_;
    return memory.rows_in({start, start + lengths_[row]});
  }

  static void compare(float* scores, const float* query, Matrix tokens) {
    for (Size i : Range{0, tokens.rows}) scores[i] = dot(query, tokens[i], tokens.columns);
  }

  static void mix(float* sums, const float* weights, Matrix tokens) {
    for (Size i : Range{0, tokens.rows}) add_scaled(sums, tokens[i], weights[i], tokens.columns);
  }

  Matrix keys_, values_, read_weight_;
  Range read_columns_ = {};
  Size length_ = 0;
  const int32_t* lengths_ = nullptr;
  Buffer weights_, read_before_;
};

const bool registered = register_operator<AttentionLstm>(
    "attention_lstm", {{"inputs", "hidden", "cell", "attended", "keys", "values", "i2h_weight",
                        "h2h_weight", "i2h_bias", "h2h_bias"}});

}  // namespace
