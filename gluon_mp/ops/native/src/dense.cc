// A dense layer with its bias and activation.
#include "operator.h"
#include "rows.h"

namespace {

enum Activation { kNone, kRelu, kTanh, kGelu, kSwish };

struct Point {
  float value, slope;
};

// Abramowitz and Stegun's 7.1.26 gives the normal distribution's tail within 1e-7.
inline Point gelu(float x) {
  float t = 1 / (1 + 0.2316419f * std::fabs(x)), series = 1.330274429f;
  for (float term : {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f}) {
    series = series * t + term;
  }
  float density = 0.39894228f * exponential(-0.5f * x * x), tail = density * series * t;
  float below = x < 0 ? tail : 1 - tail;
  return {x * below, below + x * density};
}

template <typename Function>
void apply(Function function, float* values, float* slopes, Size count) {
  for_each_place(count, [=](Size i) {
    auto [value, slope] = function(values[i]);
    values[i] = value;
    slopes[i] = slope;
  });
}

void activate(int activation, float* values, float* slopes, Size count) {
  auto relu = [](float x) { return Point{x < 0 ? 0 : x, x > 0 ? 1.f : 0.f}; };
  auto tanh = [](float x) {
    float y = hyperbolic_tangent(x);
    return Point{y, 1 - y * y};
  };
  auto swish = [](float x) {
    float gate = sigmoid(x);
    return Point{x * gate, gate * (1 + x * (1 - gate))};
  };
  if (activation == kSwish) apply(swish, values, slopes, count);
  if (activation == kRelu) apply(relu, values, slopes, count);
  if (activation == kTanh) apply(tanh, values, slopes, count);
  if (activation == kGelu) apply([](float x) { return gelu(x); }, values, slopes, count);
}

class Dense : public Operator {
  void shapes(Call& call) const override {
    Shape shape = call.shape("inputs");
    Size outputs = call.setting("units");
    call.expect("weight", {outputs, shape.back()});
    call.expect_if_given("bias", {outputs});
    shape.back() = outputs;
    call.gives("result", shape);
  }

  void forward(Call& call) override {
    Matrix inputs = call["inputs"], result = call["result"];
    auto weight = Packed::if_frozen(transposed(call["weight"]), call.precision());
    const float* bias = call["bias"].data;
    int activation = call.setting("activation");
    bool keep = activation != kNone && call.recording;
    if (keep) slopes_ = Buffer(result.rows, result.columns);
    in_parallel(product_cost(result.rows, result.columns, inputs.columns), [&](Thread thread) {
      auto [rows, columns] = multiply(thread, inputs, weight, with_bias(result, bias));
      if (activation == kNone) return;
      Buffer unused(1, result.columns);
      for (Size row : rows) {
        float *values = result[row] + columns.first, *slopes = keep ? slopes_[row] : unused[0];
        activate(activation, values, slopes + columns.first, columns.size());
      }
    });
  }

  void backward(Call& call) override {
    Matrix inputs = call["inputs"], weight = call["weight"], given = call["d result"];
    Buffer linear;
    if (slopes_) {
      linear = Buffer(given.rows, given.columns);
      in_parallel(given.size(), [&](Thread thread) {
        for (Size row : thread.share(given.rows)) {
          multiply_add(linear[row], given[row], slopes_[row], nullptr, given.columns);
        }
      });
      given = linear;
    }
    float* d_bias = call.gradient("bias").data;
    in_parallel(2 * product_cost(given.rows, given.columns, inputs.columns), [&](Thread thread) {
      sum_rows(thread, given, d_bias);
      multiply(thread, call.precision(), transposed(given), inputs, call.target("weight"));
      multiply(thread, call.precision(), given, weight, call.target("inputs"));
    });
  }

  Buffer slopes_;
};

const bool registered = register_operator<Dense>("dense", {{"inputs", "weight", "bias"}});

}  // namespace
