#include "node.h"

std::map<std::string, Kind>& kinds() {
  // It is never destroyed, as a program's threads may be in a sequence when it exits.
  static auto& registered = *new std::map<std::string, Kind>;
  return registered;
}

Node::Node(std::istream& lines) {
  kind = &kinds().at(next_line<std::string>(lines).at(0));
  inputs = next_line<std::string>(lines), outputs = next_line<std::string>(lines);
  Names pairs = next_line<std::string>(lines);
  for (size_t i = 0; i < pairs.size(); i += 2) {
    std::istringstream(pairs.at(i + 1)) >> settings[pairs[i]];
  }
}

void Node::add_outputs(Call& call) const {
  for (const Array& array : call.arrays) {
    if (array.shape.empty() || !array.size()) fail(array.name + " is empty.");
  }
  kind->create()->shapes(call);
  if (call.arrays.size() != inputs.size() + outputs.size()) fail("The number of outputs is wrong.");
}

bool is_integer(Name name) { return name == "ids" || name == "labels" || name == "lengths"; }

void fail_for_type(const std::string& name) {
  fail(name + " must be " + (is_integer(name) ? "int32." : "float32."));
}
