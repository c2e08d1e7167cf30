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

double Call::setting(const std::string& name) const {
  auto found = node.settings.find(name);
  if (found == node.settings.end()) fail("The setting " + name + " is missing.");
  return found->second;
}

Precision Call::precision() const {
  return node.settings.count("bfloat16") ? Precision::kBfloat16 : Precision::kFloat32;
}

const Array* Call::find(const std::string& name) const {
  for (const Array& array : arrays) {
    if (array.name == name) return &array;
  }
  return nullptr;
}

const Array& Call::get(const std::string& name) const {
  if (!has(name)) fail("The array " + name + " is missing.");
  return *find(name);
}

std::vector<Array> Call::all(const std::string& name) const {
  std::vector<Array> found;
  for (const Array& array : arrays) {
    if (array.name == name) found.push_back(array);
  }
  return found;
}

Size Call::length(const std::string& name, int axis) const {
  const Shape& sizes = shape(name);
  if (axis >= int(sizes.size())) fail(name + " has too few axes: " + text(sizes) + ".");
  return axis < 0 ? sizes.back() : sizes[axis];
}

Matrix Call::operator[](const std::string& name) const {
  return has(name) ? get(name).matrix() : Matrix{};
}

const int32_t* Call::integers(const std::string& name, Size least, Size most) const {
  if (!has(name)) return nullptr;
  const auto* values = static_cast<const int32_t*>(get(name).data);
  for (Size i : Range{0, get(name).size()}) {
    if (values[i] < least || values[i] > most) {
      fail(name + " must be from " + std::to_string(least) + " to " + std::to_string(most) +
           ", but one is " + std::to_string(values[i]) + ".");
    }
  }
  return values;
}

void Call::expect(const std::string& name, const Shape& wanted) const {
  if (shape(name) != wanted) {
    fail("The shape of " + name + " must be " + text(wanted) + ", not " + text(shape(name)) + ".");
  }
}

void Call::expect_if_given(const std::string& name, const Shape& wanted) const {
  if (has(name)) expect(name, wanted);
}

void Call::gives(const std::string& name, const Shape& shape) { arrays.push_back({name, shape}); }

Target Call::target(const std::string& name) const {
  const Array* array = find("d " + name);
  return array ? Target{array->matrix(), array->add} : Target{};
}

Matrix Call::gradient(const std::string& name) {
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
