// The Transformer's scaled embeddings, plus the sines of their positions.
#include <algorithm>

#include "operator.h"
#include "rows.h"

namespace {

// To the nearest whole number.
inline double rounded(double x) {
  constexpr double kNoFraction = 6755399441055744;
  return x + kNoFraction - kNoFraction;
}

// By Taylor's series, within a quarter turn of the nearest zero.
inline float sine(double angle) {
  double halves = rounded(angle / M_PI), rest = angle - halves * M_PI, series = 1;
  for (double order : {15, 13, 11, 9, 7, 5, 3}) {
    series = 1 - series * rest * rest * (1 / (order * (order - 1)));
  }
  return (halves == 2 * rounded(halves / 2) ? rest : -rest) * series;
}

class AddPositions : public Operator {
  void shapes(Call& call) const override {
    Size rows = call.length("values", 0), units = call.setting("units");
    call.expect("values", {rows, call.length("values", 1), units});
    call.expect("waves", {2, units});
    if (call.has("ids")) call.expect("ids", {rows, call.length("ids", 1)});
    call.gives("result", call.shape("values"));
  }

  void forward(Call& call) override {
    Matrix values = call["values"], waves = call["waves"], result = call["result"];
    Size time = call.length("values", 1), first = call.has("ids") ? call.length("ids", 1) : 0;
    Size units = values.columns;
    in_parallel(values.size(), [&](Thread thread) {
      Buffer sines(1, units);
      for (Size step : thread.share(time)) {
        float *own = sines[0], position = first + step;
        for_each_place(units, [=](Size i) { own[i] = sine(position * waves[0][i] + waves[1][i]); });
        for (Size token = step; token < values.rows; token += time) {
          std::copy_n(own, units, result[token]);
          add_scaled(result[token], values[token], std::sqrt(float(units)), units);
        }
      }
    });
  }

  void backward(Call& call) override {
    Matrix given = call["d result"];
    float scale = std::sqrt(float(given.columns));
    scaled(call.gradient("values").data, given.data, scale, given.size());
  }
};

const bool registered = register_operator<AddPositions>("add_positions", {{"values"}});

}  // namespace
