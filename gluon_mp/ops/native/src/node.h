// A call of an operator, as library.py and sequence.py write it down.
#pragma once

#include "operator.h"

struct Kind {
  std::string name;
  Signature signature;
  std::function<std::unique_ptr<Operator>()> create;
};

// By their names without a prefix.
std::map<std::string, Kind>& kinds();

struct Node {
  // Reads lines of words: the operator, its inputs, its outputs, its settings with their values,
  // and any `places`.
  explicit Node(std::istream& lines);
  // `call` has the inputs. This checks their shapes, and appends the outputs with theirs.
  void add_outputs(Call& call) const;

  const Kind* kind;
  Names inputs, outputs;
  std::map<std::string, double, std::less<>> settings;
  // The arrays of a sequence are numbered: its inputs, then each step's outputs. These are the
  // numbers of a sequence's outputs, or of a step's inputs.
  std::vector<Size> places;
  std::vector<Node> steps;
};
