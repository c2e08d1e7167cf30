// dropout(values) + residual.
#include "mask.h"
#include "rows.h"

namespace {

class DropAndAdd : public Operator {
  void shapes(Call& call) const override {
    Mask::check(call, "values", call.length("values", -1));
    call.expect_if_given("residual", call.shape("values"));
    call.gives("result", call.shape("values"));
  }

  void forward(Call& call) override { run(call, call["values"], call["residual"], call["result"]); }

  void backward(Call& call) override {
    Matrix given = call["d result"];
    run(call, given, {}, call.gradient("values"), call.gradient("residual"));
  }

  static void run(const Call& call, Matrix values, Matrix terms, Matrix result, Matrix copy = {}) {
    Mask mask(call, "values");
    in_parallel(2 * values.size(), [&](Thread thread) {
      for (Size i : thread.share(values.rows)) {
        if (copy) scaled(copy[i], values[i], 1, values.columns);
        multiply_add(result[i], values[i], mask.factors(i), terms[i], values.columns);
      }
    });
  }
};

const bool registered = register_operator<DropAndAdd>("drop_and_add", {{"values", "residual"}});

}  // namespace
