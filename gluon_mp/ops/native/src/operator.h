// What an operator sees of MXNet: arrays and settings by name. registration.cc connects the two.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "matrix.h"

using Shape = std::vector<Size>;
using Name = std::string_view;  // A string would be allocated for each look-up.
using Names = std::vector<std::string>;

struct Array {
  std::string name;
  Shape shape;
  void* data = nullptr;  // Null while shapes are inferred, and for a gradient that is not wanted.
  bool add = false;      // Of a gradient: add to the values that are there.

  Size size() const;
  Matrix matrix() const;  // All axes but the last are its rows.
};

Size total_size(const std::vector<Array>& arrays);

struct Node;

// One call of an operator.
struct Call {
  explicit Call(const Node& node) : node(node) {}

  const Node& node;
  std::vector<Array> arrays;  // Inputs and outputs, and in backward their gradients, as "d NAME".
  bool recording = false;     // Whether backward may follow.

  double setting(Name name) const;
  Precision precision() const;  // Of the products with weights.
  bool has(Name name) const { return find(name); }
  const Shape& shape(Name name) const { return get(name).shape; }
  Size length(Name name, int axis) const;
  // Empty, if the array was not given.
  Matrix operator[](Name name) const;
  std::vector<Array> all(Name name) const;
  // The values of an int32 array, if given, which must all be from `least` to `most`.
  const int32_t* integers(Name name, Size least, Size most) const;
  const Array& get(Name name) const;

  void expect(Name name, const Shape& shape) const;
  void expect_if_given(Name name, const Shape& shape) const;
  void gives(Name name, const Shape& shape);

  // Where to write an input's gradient, also if nobody wants it.
  Matrix gradient(Name name);
  // The same for a product, which can add by itself, and is skipped if nobody wants it.
  Target target(Name name) const;
  // Adds what `gradient` had to put aside.
  void finish();

 private:
  const Array* find(Name name) const;
  std::vector<std::pair<Buffer, Target>> aside_;
};

// An object lives from one forward pass to its backward pass, so it can keep what that needs.
struct Operator {
  virtual ~Operator() = default;
  // Checks the shapes of the inputs, and gives those of the outputs, in their order.
  virtual void shapes(Call& call) const = 0;
  virtual void forward(Call& call) = 0;
  virtual void backward(Call&) {}
};

struct Signature {
  Names differentiable = {};  // Inputs that have a gradient.
  Names changed = {};         // Inputs that forward writes to.
};

bool register_operator(const std::string& name, const Signature& signature,
                       std::function<std::unique_ptr<Operator>()> create);

template <typename Kind>
bool register_operator(const std::string& name, const Signature& signature) {
  return register_operator(name, signature, [] { return std::make_unique<Kind>(); });
}
