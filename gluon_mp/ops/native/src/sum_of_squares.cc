// The sum of the squares of several arrays. It is made in float64, so it neither drifts nor
// overflows, and the result's eight bytes are that float64.
#include <algorithm>
#include <numeric>

#include "operator.h"
#include "rows.h"

namespace {

double squares(const float* values, Range range) {
  auto square = [own = values + range.first](Size i) { return double(own[i]) * own[i]; };
  return vectorized([=] { return sum_in_lanes(range.size(), square); });
}

class SumOfSquares : public Operator {
  void shapes(Call& call) const override { call.gives("result", {2}); }

  void forward(Call& call) override {
    constexpr Size kPart = 1 << 14;
    std::vector<Array> arrays = call.all("values");
    std::vector<std::pair<const float*, Range>> places;
    for (const Array& array : arrays) {
      for (Size first = 0, size = array.size(); first < size; first += kPart) {
        places.push_back({array.matrix().data, {first, std::min(first + kPart, size)}});
      }
    }
    std::vector<double> parts(places.size());
    in_parallel(total_size(arrays), [&](Thread thread) {
      for (Size i : thread.share(parts.size()))
        parts[i] = squares(places[i].first, places[i].second);
    });
    double total = std::accumulate(parts.begin(), parts.end(), 0.0);
    std::memcpy(call["result"].data, &total, sizeof total);
  }
};

const bool registered = register_operator<SumOfSquares>("sum_of_squares", {});

}  // namespace
