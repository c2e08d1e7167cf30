// A call of an operator, as library.py writes it down.
#pragma once

#include <iterator>
#include <sstream>

#include "operator.h"

struct Kind {
  std::string name;
  Signature signature;
  std::function<std::unique_ptr<Operator>()> create;
};

// By their names without a prefix.
std::map<std::string, Kind>& kinds();

struct Node {
  // Reads lines of words: the operator, its inputs, its outputs, and its settings with their
  // values.
  explicit Node(std::istream& lines);
  // `call` has the inputs. This checks their shapes, and appends the outputs with theirs.
  void add_outputs(Call& call) const;

  const Kind* kind;
  Names inputs, outputs;
  std::map<std::string, double, std::less<>> settings;
};

// An array's name decides whether it is int32 or float32.
bool is_integer(Name name);
[[noreturn]] void fail_for_type(const std::string& name);

template <typename Word>
std::vector<Word> next_line(std::istream& lines) {
  std::string line;
  std::getline(lines, line);
  std::istringstream words(line);
  return {std::istream_iterator<Word>(words), std::istream_iterator<Word>()};
}
