#include "operator.h"

#include <numeric>

#include "node.h"
#include "rows.h"

namespace {

std::string text(const Shape& shape) {
  std::string sizes;
  for (Size size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "(" + sizes + ")";
}

std::string text(Name name) { return std::string(name); }

}  // namespace

Size Array::size() const {
  return std::accumulate(shape.begin(), shape.end(), Size{1}, std::multiplies<>());
}

Matrix Array::matrix() const {
  return {static_cast<float*>(data), size() / shape.back(), shape.back(), shape.back()};
}

Size total_size(const std::vector<Array>& arrays) {
  Size total = 0;
  for (const Array& array : arrays) total += array.size();
  return total;
}

double Call::setting(Name name) const {
  auto found = node.settings.find(name);
  if (found == node.settings.end()) fail("The setting " + text(name) + " is missing.");
  return found->second;
}

Precision Call::precision() const {
  return node.settings.count("bfloat16") ? Precision::kBfloat16 : Precision::kFloat32;
}

const Array* Call::find(Name name) const {
  for (const Array& array : arrays) {
    if (array.name == name) return &array;
  }
  return nullptr;
}

const Array& Call::get(Name name) const {
  const Array* array = find(name);
  if (!array) fail("The array " + text(name) + " is missing.");
  return *array;
}

std::vector<Array> Call::all(Name name) const {
  std::vector<Array> found;
  for (const Array& array : arrays) {
    if (array.name == name) found.push_back(array);
  }
  return found;
}

Size Call::length(Name name, int axis) const {
  const Shape& sizes = shape(name);
  if (axis >= int(sizes.size())) fail(text(name) + " has too few axes: " + text(sizes) + ".");
  return axis < 0 ? sizes.back() : sizes[axis];
}

Matrix Call::operator[](Name name) const {
  const Array* array = find(name);
  return array ? array->matrix() : Matrix{};
}

const int32_t* Call::integers(Name name, Size least, Size most) const {
  if (!has(name)) return nullptr;
  const auto* values = static_cast<const int32_t*>(get(name).data);
  for (Size i : Range{0, get(name).size()}) {
    if (values[i] < least || values[i] > most) {
      fail(text(name) + " must be from " + std::to_string(least) + " to " + std::to_string(most) +
           ", but one is " + std::to_string(values[i]) + ".");
    }
  }
  return values;
}

void Call::expect(Name name, const Shape& wanted) const {
  if (shape(name) != wanted) {
    fail("The shape of " + text(name) + " must be " + text(wanted) + ", not " + text(shape(name)) +
         ".");
  }
}

void Call::expect_if_given(Name name, const Shape& wanted) const {
  if (has(name)) expect(name, wanted);
}

void Call::gives(Name name, const Shape& shape) { arrays.push_back({text(name), shape}); }

Target Call::target(Name name) const {
  const Array* array = find("d " + text(name));
  return array ? Target{array->matrix(), array->add} : Target{};
}

Matrix Call::gradient(Name name) {
  if (!has(name)) return {};
  Target real = target(name);
  if (real && !real.add) return real;
  return aside_.emplace_back(Buffer(real.rows, real.columns), real).first;
}

void Call::finish() {
  for (auto& pair : aside_) {
    Matrix from = pair.first, to = pair.second;
    if (!to) continue;
    in_parallel(to.size(), [&](Thread thread) {
      for (Size row : thread.share(to.rows)) add_scaled(to[row], from[row], 1, to.columns);
    });
  }
  aside_.clear();
}
