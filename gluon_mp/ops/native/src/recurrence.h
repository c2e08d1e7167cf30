// What the two LSTM operators share. Rows do not depend on each other, so each thread takes some
// through all their steps. Products that need no earlier step are made for all steps at once.
#pragma once

#include "operator.h"

class Recurrence : public Operator {
 protected:
  // `read` is the number of inputs that a subclass adds to those of "inputs".
  void recurrent_shapes(Call& call, Size read) const;

  // Takes the sizes, and starts the gates from the inputs.
  void start(Call& call);
  // One step of some rows, from the product of their last outputs, which is in `recurrent`. It
  // changes their outputs and cells in the arrays "last_hidden" and "last_cell".
  void advance(Range rows, Size step, Matrix recurrent, const int32_t* lengths = nullptr);

  void start_backward(Call& call);
  // The same backward. `d_hidden_` and `d_cell_` go from after the step to before it.
  void retreat(Range rows, Size step, const int32_t* lengths = nullptr);
  // From the gradient of all gates to those of the inputs and weights.
  void finish_backward(Call& call);

  Size cost() const { return product_cost(rows_ * time_, 4 * units_, units_); }
  Matrix at(Matrix tokens, Range rows, Size step) const {
    return tokens.at_step(step, time_).rows_in(rows);
  }
  // Copies, or without a source fills with zeros.
  static void copy(Matrix from, Matrix to);

  Size rows_ = 0, time_ = 0, units_ = 0;
  Matrix hidden_, d_hidden_;
  Packed h2h_;  // As the steps of the running pass need it.
  Buffer d_gates_;

 private:
  Matrix outputs_, cell_, d_outputs_, d_cell_;
  Buffer bias_, gates_, hidden_before_, cell_before_, d_state_;
};
