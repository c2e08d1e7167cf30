#include "node.h"

#include <iterator>
#include <sstream>

namespace {

template <typename Word>
std::vector<Word> next_line(std::istream& lines) {
  std::string line;
  std::getline(lines, line);
  std::istringstream words(line);
  return {std::istream_iterator<Word>(words), std::istream_iterator<Word>()};
}

}  // namespace

std::map<std::string, Kind>& kinds() {
  static std::map<std::string, Kind> registered;
  return registered;
}

Node::Node(std::istream& lines) {
  std::string name = next_line<std::string>(lines).at(0);
  kind = &kinds().at(name);
  inputs = next_line<std::string>(lines), outputs = next_line<std::string>(lines);
  Names pairs = next_line<std::string>(lines);
  for (size_t i = 0; i < pairs.size(); i += 2) {
    std::istringstream(pairs.at(i + 1)) >> settings[pairs[i]];
  }
  places = next_line<Size>(lines);
  while (name == "sequence" && lines.peek() != EOF) steps.emplace_back(lines);
}

void Node::add_outputs(Call& call) const {
  for (const Array& array : call.arrays) {
    if (array.shape.empty() || !array.size()) fail(array.name + " is empty.");
  }
  kind->create()->shapes(call);
  if (call.arrays.size() != inputs.size() + outputs.size()) fail("The number of outputs is wrong.");
}
