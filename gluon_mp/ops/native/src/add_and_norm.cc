// LayerNorm(dropout(values) + residual).
#include <algorithm>

#include "mask.h"
#include "rows.h"

namespace {

constexpr Size kRowsInPart = 32;  // Of the sums over rows.

// In place. Returns one over the standard deviation.
float normalize(float* values, float epsilon, Size units) {
  float mean = sum(values, units) / units;
  for_each_place(units, [=](Size i) { values[i] -= mean; });
  float scale = 1 / std::sqrt(dot(values, values, units) / units + epsilon);
  scaled(values, values, scale, units);
  return scale;
}

// In place, from the gradient of the normalized values to that of the values.
void normalize_backward(float* gradient, const float* normalized, float scale, Size units) {
  float mean = sum(gradient, units) / units, along = dot(gradient, normalized, units) / units;
  for_each_place(
      units, [=](Size i) { gradient[i] = scale * (gradient[i] - mean - along * normalized[i]); });
}

class AddAndNorm : public Operator {
  void shapes(Call& call) const override {
    Size units = call.length("values", -1);
    Mask::check(call, "values", units);
    call.expect_if_given("residual", call.shape("values"));
    for (auto name : {"weight", "bias"}) call.expect(name, {units});
    call.gives("result", call.shape("values"));
  }

  void forward(Call& call) override {
    Matrix values = call["values"], residual = call["residual"], result = call["result"];
    const float *weight = call["weight"].data, *bias = call["bias"].data;
    float epsilon = call.setting("epsilon");
    Size units = values.columns;
    Mask mask(call, "values");
    in_parallel(4 * values.size(), [&](Thread thread) {
      for (Size i : thread.share(values.rows)) {
        multiply_add(result[i], values[i], mask.factors(i), residual[i], units);
        normalize(result[i], epsilon, units);
        multiply_add(result[i], result[i], weight, bias, units);
      }
    });
  }

  void backward(Call& call) override {
    Matrix values = call["values"], residual = call["residual"], given = call["d result"];
    Matrix d_values = call.gradient("values"), d_residual = call.gradient("residual");
    const float* weight = call["weight"].data;
    float epsilon = call.setting("epsilon");
    Size units = given.columns;
    Mask mask(call, "values");
    Size parts = (given.rows + kRowsInPart - 1) / kRowsInPart;
    Buffer d_weights(parts, whole_lines(units)), d_biases(parts, whole_lines(units));
    in_parallel(4 * given.size(), [&](Thread thread) {
      Buffer normalized(1, units);
      for (Size i : thread.share(given.rows, kRowsInPart)) {
        float *d_weight = d_weights[i / kRowsInPart], *d_bias = d_biases[i / kRowsInPart];
        if (i % kRowsInPart == 0) std::fill_n(d_weight, units, 0), std::fill_n(d_bias, units, 0);
        multiply_add(normalized[0], values[i], mask.factors(i), residual[i], units);
        float scale = normalize(normalized[0], epsilon, units);
        multiply_add(d_weight, given[i], normalized[0], d_weight, units);
        add_scaled(d_bias, given[i], 1, units);
        float* d_sum = d_residual ? d_residual[i] : d_values[i];
        multiply_add(d_sum, given[i], weight, nullptr, units);
        normalize_backward(d_sum, normalized[0], scale, units);
        multiply_add(d_values[i], d_sum, mask.factors(i), nullptr, units);
      }
    });
    sum_rows(kAlone, d_weights.matrix().columns_in({0, units}), call.gradient("weight").data);
    sum_rows(kAlone, d_biases.matrix().columns_in({0, units}), call.gradient("bias").data);
  }
};

const bool registered =
    register_operator<AddAndNorm>("add_and_norm", {{"values", "residual", "weight", "bias"}});

}  // namespace
