// Several operators in one call from sequence.py, without MXNet and without gradients.
//
// A sequence's arrays are numbered: its inputs, then each step's outputs. Its text has the numbers
// of its outputs, and then each step's node with the numbers of that step's inputs.
#include <algorithm>
#include <unordered_map>

#include "node.h"

namespace {

struct Step {
  Node node;
  std::vector<Size> places;
};

struct Sequence {
  explicit Sequence(const std::string& text) {
    std::istringstream lines(text);
    given = next_line<Size>(lines);
    while (lines.peek() != EOF) steps.push_back({Node(lines), next_line<Size>(lines)});
  }

  std::vector<Size> given;
  std::vector<Step> steps;
};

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

// A sequence with its inputs and all its shapes, which waits for the memory of its outputs.
class Plan {
 public:
  // Each input is its address, 1 for int32 or 0 for float32, its number of axes, and their sizes.
  Plan(const Sequence& sequence, const Size* numbers, int inputs) : sequence_(sequence) {
    for (; inputs--; numbers += 3 + numbers[2]) {
      Shape shape(numbers + 3, numbers + 3 + numbers[2]);
      slots_.push_back({shape, reinterpret_cast<void*>(numbers[0]), bool(numbers[1])});
    }
    first_made_ = slots_.size();
    calls_.reserve(sequence.steps.size());
    for (const Step& step : sequence.steps) add(step);
  }

  // In JSON, each output's type and sizes.
  std::string outputs() const {
    std::string text;
    for (Size place : sequence_.given) {
      text += (text.empty() ? "[" : ",[") + std::to_string(slots_.at(place).integer);
      for (Size size : slots_[place].shape) text += "," + std::to_string(size);
      text += "]";
    }
    return "[" + text + "]";
  }

  void run(void* const* outputs) {
    for (Size place : sequence_.given) slots_[place].data = *outputs++;
    Pool pool(slots_.size());
    Size made = first_made_;
    for (size_t at = 0; at < calls_.size(); ++at) {
      const Step& step = sequence_.steps[at];
      auto array = calls_[at].arrays.begin();
      for (Size place : step.places) array++->data = slots_[place].data;
      for (; array != calls_[at].arrays.end(); ++array, ++made) {
        if (!slots_[made].data) slots_[made].data = pool.lend(made, array->size());
        array->data = slots_[made].data;
      }
      step.node.kind->create()->forward(calls_[at]);
      for (Size place : step.places) {
        if (slots_[place].last_reader == &step) pool.take_back(place);
      }
    }
  }

 private:
  struct Slot {
    Shape shape;
    void* data;
    bool integer;
    const Step* last_reader = nullptr;
  };

  void add(const Step& step) {
    const Node& node = step.node;
    Call& call = calls_.emplace_back(node);
    call.arrays.reserve(node.inputs.size() + node.outputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Slot& slot = slots_.at(step.places.at(i));
      if (slot.integer != is_integer(node.inputs[i])) fail_for_type(node.inputs[i]);
      call.arrays.push_back({node.inputs[i], slot.shape});
      slot.last_reader = &step;
    }
    node.add_outputs(call);
    for (auto made = call.arrays.begin() + node.inputs.size(); made != call.arrays.end(); ++made) {
      slots_.push_back({made->shape, nullptr, is_integer(made->name)});
    }
  }

  const Sequence& sequence_;
  std::vector<Slot> slots_;
  std::vector<Call> calls_;
  Size first_made_;
};

thread_local std::unordered_map<std::string, Sequence> known;
thread_local std::unique_ptr<Plan> planned;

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

[[gnu::visibility("default")]] const char* plan_sequence(const char* text, const Size* inputs,
                                                         int count) {
  return answer([&] {
    planned = std::make_unique<Plan>(known.try_emplace(text, text).first->second, inputs, count);
    return planned->outputs();
  });
}

// The one that this thread has just planned.
[[gnu::visibility("default")]] const char* run_sequence(void* const* outputs) {
  return answer([&] { return planned->run(outputs), "[]"; });
}
}
