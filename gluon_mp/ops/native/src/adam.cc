// Adam's update of several tensors, with rescaling and weight decay, in one pass over each.
#include <algorithm>

#include "operator.h"
#include "rows.h"

namespace {

// As optimizers/adam.py has them.
struct Coefficients {
  float rate, epsilon, shrink, penalty, rescale, beta1, beta2;
};

void update(Coefficients c, float* weight, const float* grad, float* mean, float* variance,
            Range range) {
  for_each_place(range.size(), [=](Size place) {
    Size i = range.first + place;
    float g = c.rescale * grad[i] + c.penalty * weight[i];
    mean[i] = c.beta1 * mean[i] + (1 - c.beta1) * g;
    variance[i] = c.beta2 * variance[i] + (1 - c.beta2) * g * g;
    weight[i] =
        (1 - c.shrink) * weight[i] - c.rate * mean[i] / (std::sqrt(variance[i]) + c.epsilon);
  });
}

class Adam : public Operator {
  void shapes(Call& call) const override {
    std::vector<Array> weights = call.all("weight");
    for (auto name : {"grad", "mean", "variance"}) {
      std::vector<Array> others = call.all(name);
      auto alike = [](const Array& a, const Array& b) { return a.shape == b.shape; };
      if (!std::equal(weights.begin(), weights.end(), others.begin(), others.end(), alike)) {
        fail(std::string("The shape of each ") + name + " must be that of its weight.");
      }
    }
    call.gives("result", {1});  // MXNet needs an output.
  }

  void forward(Call& call) override {
    auto setting = [&](const char* name) { return float(call.setting(name)); };
    Coefficients c = {setting("rate"),    setting("epsilon"), setting("shrink"), setting("penalty"),
                      setting("rescale"), setting("beta1"),   setting("beta2")};
    auto weights = call.all("weight"), grads = call.all("grad");
    auto means = call.all("mean"), variances = call.all("variance");
    in_parallel(4 * total_size(weights), [&](Thread thread) {
      for (size_t i = 0; i < weights.size(); ++i) {
        update(c, weights[i].matrix().data, grads[i].matrix().data, means[i].matrix().data,
               variances[i].matrix().data, thread.share(weights[i].size(), kLine));
      }
    });
    *call["result"].data = 0;
  }
};

const bool registered = register_operator<Adam>("adam", {{}, {"weight", "mean", "variance"}});

}  // namespace
