// Several operators in one call from sequence.py, without MXNet and without gradients.
//
// A sequence's arrays are numbered: its inputs, then each step's outputs. Its text has the numbers
// of its outputs, and then each step's node with the numbers of that step's inputs.
#include <algorithm>
#include <deque>
#include <unordered_map>

#include "node.h"

namespace {

// How NumPy's arrays and types begin, which is part of its ABI. Reading them in Python would take
// a tenth of a search's step.
struct NumPyType {
  void *python[2], *scalar;
  char kind, code;
};

struct NumPyArray {
  void *python[2], *data;
  int axes;
  const Size *shape, *strides;
  void* base;
  const NumPyType* type;
};

char type_code(Name name) { return is_integer(name) ? 'i' : 'f'; }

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

struct Step {
  explicit Step(std::istream& lines) : node(lines), places(next_line<Size>(lines)), call(node) {}

  Node node;
  std::vector<Size> places;  // Of its inputs, and then of its outputs.
  Call call;                 // With the last shapes, as few change from one word to the next.
};

class Sequence {
 public:
  Sequence(const std::string& text, Size inputs) : inputs_(inputs), slots_(inputs) {
    std::istringstream lines(text);
    given_ = next_line<Size>(lines);
    while (lines.peek() != EOF) {
      Step& step = steps_.emplace_back(lines);
      for (Size place : step.places) slots_.at(place).last_reader = &step;
      for (const std::string& name : step.node.outputs) {
        step.places.push_back(slots_.size());
        slots_.push_back({type_code(name)});
      }
    }
  }

  // Takes the inputs. It gives each output's type and sizes, in JSON.
  std::string plan(const NumPyArray* const* inputs) {
    for (Size place : Range{0, inputs_}) {
      const NumPyArray& array = *inputs[place];
      slots_[place].type = array.type->code, slots_[place].data = array.data;
      slots_[place].shape.assign(array.shape, array.shape + array.axes);
    }
    for (Step& step : steps_) plan(step);
    std::string text;
    for (Size place : given_) {
      text.append(text.empty() ? "[\"" : ",[\"").append({slots_.at(place).type, '"'});
      for (Size size : slots_[place].shape) text.append(",").append(std::to_string(size));
      text += "]";
    }
    return "[" + text + "]";
  }

  void run(const NumPyArray* const* outputs) {
    for (Size place : Range{inputs_, Size(slots_.size())}) slots_[place].data = nullptr;
    for (Size place : given_) slots_[place].data = (*outputs++)->data;
    Pool pool(slots_.size());
    for (Step& step : steps_) {
      auto array = step.call.arrays.begin();
      for (Size place : step.places) {
        if (!slots_[place].data) slots_[place].data = pool.lend(place, array->size());
        array++->data = slots_[place].data;
      }
      step.node.kind->create()->forward(step.call);
      for (Size place : step.places) {
        if (slots_[place].last_reader == &step) pool.take_back(place);
      }
    }
  }

 private:
  struct Slot {
    char type = 0;
    Shape shape = {};
    void* data = nullptr;
    const Step* last_reader = nullptr;
  };

  void plan(Step& step) {
    const Names& names = step.node.inputs;
    std::vector<Array>& known = step.call.arrays;
    bool holds = !known.empty();
    for (size_t i = 0; i < names.size(); ++i) {
      const Slot& slot = slots_[step.places.at(i)];
      if (slot.type != type_code(names[i])) fail_for_type(names[i]);
      holds = holds && slot.shape == known[i].shape;
    }
    if (!holds) {
      Call call(step.node);
      for (size_t i = 0; i < names.size(); ++i) call.gives(names[i], slots_[step.places[i]].shape);
      step.node.add_outputs(call);
      known = std::move(call.arrays);
    }
    for (size_t i = names.size(); i < known.size(); ++i)
      slots_[step.places[i]].shape = known[i].shape;
  }

  const Size inputs_;
  std::vector<Slot> slots_;
  std::vector<Size> given_;
  std::deque<Step> steps_;
};

thread_local std::unordered_map<std::string, Sequence> sequences;  // By their texts.
thread_local Sequence* planned;

// What `work` returns, or the message of its error. It lasts until the thread's next answer.
template <typename Work>
const char* answer(Work work) {
  thread_local std::string text;
  try {
    text = work();
  } catch (const std::exception& error) {
    text = error.what();
  }
  return text.c_str();
}

}  // namespace

extern "C" {

// The inputs are contiguous.
[[gnu::visibility("default")]] const char* plan_sequence(const char* text,
                                                         const NumPyArray* const* inputs,
                                                         int count) {
  return answer([&] {
    planned = &sequences.try_emplace(text, text, count).first->second;
    return planned->plan(inputs);
  });
}

// The one that this thread has just planned.
[[gnu::visibility("default")]] const char* run_sequence(const NumPyArray* const* outputs) {
  return answer([&] { return planned->run(outputs), "[]"; });
}
}
