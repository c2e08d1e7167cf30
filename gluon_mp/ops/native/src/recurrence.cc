#include "recurrence.h"

#include <algorithm>

#include "rows.h"

namespace {

// The gates come with the inputs' part, and are left with their activations.
void cell_forward(float* gates, const float* recurrent, const float* bias, float* hidden,
                  float* cell, Size units) {
  for_each_place(units, [=](Size i) {
    auto total = [&](Size at) { return gates[at] + recurrent[at] + bias[at]; };
    float enter = gates[i] = sigmoid(total(i));
    float keep = gates[units + i] = sigmoid(total(units + i));
    float update = gates[2 * units + i] = hyperbolic_tangent(total(2 * units + i));
    float show = gates[3 * units + i] = sigmoid(total(3 * units + i));
    cell[i] = keep * cell[i] + enter * update;
    hidden[i] = show * hyperbolic_tangent(cell[i]);
  });
}

// Leaves `d_hidden` at zero, for the recurrent product to add to.
void cell_backward(float* d_gates, float* d_hidden, float* d_cell, const float* d_output,
                   const float* gates, const float* before, Size units) {
  for_each_place(units, [=](Size i) {
    float enter = gates[i], keep = gates[units + i];
    float update = gates[2 * units + i], show = gates[3 * units + i];
    float shown = hyperbolic_tangent(keep * before[i] + enter * update);
    float given = d_hidden[i] + d_output[i], inner = d_cell[i] + given * show * (1 - shown * shown);
    d_gates[i] = inner * update * enter * (1 - enter);
    d_gates[units + i] = inner * before[i] * keep * (1 - keep);
    d_gates[2 * units + i] = inner * enter * (1 - update * update);
    d_gates[3 * units + i] = given * shown * show * (1 - show);
    d_cell[i] = inner * keep;
    d_hidden[i] = 0;
  });
}

}  // namespace

void Recurrence::copy(Matrix from, Matrix to) {
  for (Size row : Range{0, to.rows}) {
    from ? std::copy_n(from[row], to.columns, to[row]) : std::fill_n(to[row], to.columns, 0);
  }
}

void Recurrence::recurrent_shapes(Call& call, Size read) const {
  Size rows = call.length("inputs", 0), time = call.length("inputs", 1);
  Size width = call.length("inputs", 2), units = call.setting("units");
  call.expect("inputs", {rows, time, width});
  call.expect("i2h_weight", {4 * units, width + read});
  call.expect("h2h_weight", {4 * units, units});
  for (auto name : {"i2h_bias", "h2h_bias"}) call.expect(name, {4 * units});
  for (auto name : {"hidden", "cell"}) call.expect_if_given(name, {rows, units});
  call.gives("outputs", {rows, time, units});
  for (auto name : {"last_hidden", "last_cell"}) call.gives(name, {rows, units});
}

void Recurrence::start(Call& call) {
  Matrix inputs = call["inputs"], i2h = call["i2h_weight"].columns_in({0, inputs.columns});
  h2h_ = {transposed(call["h2h_weight"]), call.precision()}, outputs_ = call["outputs"];
  copy(call["hidden"], hidden_ = call["last_hidden"]);
  copy(call["cell"], cell_ = call["last_cell"]);
  rows_ = hidden_.rows, time_ = call.length("inputs", 1), units_ = hidden_.columns;
  bias_ = Buffer(1, 4 * units_), gates_ = Buffer(inputs.rows, 4 * units_);
  multiply_add(bias_[0], call["i2h_bias"].data, nullptr, call["h2h_bias"].data, 4 * units_);
  hidden_before_ = Buffer(inputs.rows, units_), cell_before_ = Buffer(inputs.rows, units_);
  auto packed = Packed::if_frozen(transposed(i2h), call.precision());
  in_parallel(cost(), [&](Thread thread) { multiply(thread, inputs, packed, gates_.matrix()); });
}

void Recurrence::advance(Range rows, Size step, Matrix recurrent, const int32_t* lengths) {
  for (Size row : rows) {
    Size token = row * time_ + step;
    std::copy_n(hidden_[row], units_, hidden_before_[token]);
    if (lengths && step >= lengths[row]) {
      std::fill_n(outputs_[token], units_, 0);
      continue;
    }
    std::copy_n(cell_[row], units_, cell_before_[token]);
    cell_forward(gates_[token], recurrent[row - rows.first], bias_[0], hidden_[row], cell_[row],
                 units_);
    std::copy_n(hidden_[row], units_, outputs_[token]);
  }
}

void Recurrence::start_backward(Call& call) {
  h2h_ = {call["h2h_weight"], call.precision()}, d_outputs_ = call["d outputs"];
  d_gates_ = Buffer(rows_ * time_, 4 * units_), d_state_ = Buffer(2 * rows_, units_);
  Matrix own = d_state_;
  d_hidden_ = call.has("hidden") ? call.gradient("hidden") : own.rows_in({0, rows_});
  d_cell_ = call.has("cell") ? call.gradient("cell") : own.rows_in({rows_, 2 * rows_});
  copy(call["d last_hidden"], d_hidden_);
  copy(call["d last_cell"], d_cell_);
}

void Recurrence::retreat(Range rows, Size step, const int32_t* lengths) {
  for (Size row : rows) {
    Size token = row * time_ + step;
    if (lengths && step >= lengths[row]) {
      std::fill_n(d_gates_[token], 4 * units_, 0);
    } else {
      cell_backward(d_gates_[token], d_hidden_[row], d_cell_[row], d_outputs_[token], gates_[token],
                    cell_before_[token], units_);
    }
  }
  multiply(kAlone, at(d_gates_, rows, step), h2h_, added_to(d_hidden_.rows_in(rows)));
}

void Recurrence::finish_backward(Call& call) {
  Matrix inputs = call["inputs"], d_gates = d_gates_, d_bias = call.gradient("i2h_bias");
  Range own = {0, inputs.columns};
  in_parallel(3 * cost(), [&](Thread thread) {
    sum_rows(thread, d_gates, d_bias.data);
    multiply(thread, call.precision(), transposed(d_gates), inputs,
             call.target("i2h_weight").columns_in(own));
    multiply(thread, call.precision(), transposed(d_gates), hidden_before_.matrix(),
             call.target("h2h_weight"));
    multiply(thread, call.precision(), d_gates, call["i2h_weight"].columns_in(own),
             call.target("inputs"));
  });
  copy(d_bias, call.gradient("h2h_bias"));
  d_gates_ = {}, h2h_ = {};
}
