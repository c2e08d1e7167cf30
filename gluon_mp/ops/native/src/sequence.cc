// Several operators as one, without gradients. MXNet spends longer on a call of an operator than
// most of them do on a few rows.
#include <algorithm>

#include "node.h"

namespace {

Size array_count(const Node& sequence) {
  Size count = sequence.inputs.size();
  for (const Node& step : sequence.steps) count += step.outputs.size();
  return count;
}

// The call of a step, whose outputs have shapes and no data. They are also appended to `arrays`.
Call call_of(const Node& step, std::vector<Array>& arrays) {
  Call call(step);
  call.arrays.reserve(step.inputs.size() + step.outputs.size());
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Array& array = arrays.at(step.places.at(i));
    call.arrays.push_back({step.inputs[i], array.shape, array.data});
  }
  step.add_outputs(call);
  arrays.insert(arrays.end(), call.arrays.begin() + step.inputs.size(), call.arrays.end());
  return call;
}

// Memory for arrays between steps. What one has left is still in the cache for the next.
class Pool {
 public:
  explicit Pool(Size places) : lent_(places) {}

  void* lend(Size place, Size floats) {
    auto fits = [=](const Buffer& buffer) { return buffer.matrix().size() == floats; };
    auto found = std::find_if(free_.rbegin(), free_.rend(), fits);
    Buffer& buffer = lent_[place] = found == free_.rend() ? Buffer(1, floats) : std::move(*found);
    if (found != free_.rend()) free_.erase(std::next(found).base());
    return buffer[0];
  }

  void take_back(Size place) {
    if (lent_[place]) free_.push_back(std::move(lent_[place]));
  }

 private:
  std::vector<Buffer> lent_, free_;
};

class Sequence : public Operator {
  void shapes(Call& call) const override {
    std::vector<Array> arrays = call.arrays;
    arrays.reserve(array_count(call.node));
    for (const Node& step : call.node.steps) call_of(step, arrays);
    for (Size place : call.node.places) call.gives(arrays.at(place).name, arrays[place].shape);
  }

  void forward(Call& call) override {
    const Node& node = call.node;
    auto outputs = call.arrays.begin() + node.inputs.size();
    std::vector<Array> arrays(call.arrays.begin(), outputs);
    std::vector<const Node*> last_readers(array_count(node));
    for (const Node& step : node.steps) {
      for (Size place : step.places) last_readers.at(place) = &step;
    }
    arrays.reserve(last_readers.size());
    Pool pool(last_readers.size());
    for (const Node& step : node.steps) {
      Size place = arrays.size();
      Call own = call_of(step, arrays);
      for (size_t i = step.inputs.size(); i < own.arrays.size(); ++i, ++place) {
        auto given = std::find(node.places.begin(), node.places.end(), place);
        own.arrays[i].data = arrays[place].data = given == node.places.end()
                                                      ? pool.lend(place, arrays[place].size())
                                                      : outputs[given - node.places.begin()].data;
      }
      step.kind->create()->forward(own);
      for (Size read : step.places) {
        if (last_readers[read] == &step) pool.take_back(read);
      }
    }
  }

  void backward(Call&) override { fail("A sequence has no gradient."); }
};

const bool registered = register_operator<Sequence>("sequence", {});

}  // namespace
