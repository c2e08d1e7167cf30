// Connects the operators to MXNet's interface for libraries. Only this file includes its headers.
#include <mxnet/op_attr_types.h>

#include <algorithm>
#include <sstream>

#include "node.h"

#pragma GCC visibility push(default)
#include <lib_api.cc>
#pragma GCC visibility pop

namespace {

namespace ext = mxnet::ext;
using Attributes = std::unordered_map<std::string, std::string>;
using Shapes = std::vector<std::vector<unsigned>>;
using Tensors = std::vector<ext::MXTensor>;

// MXNet asks about each node of a graph dozens of times for each batch.
std::shared_ptr<const Node> node_of(const Attributes& attributes) {
  constexpr size_t kMostKnown = 4096;  // Adam's settings are new at every update.
  thread_local std::unordered_map<std::string, std::shared_ptr<const Node>> known;
  const std::string& text = attributes.at("call");
  if (auto found = known.find(text); found != known.end()) return found->second;
  if (known.size() == kMostKnown) known.clear();
  std::istringstream lines(text);
  return known.emplace(text, std::make_shared<Node>(lines)).first->second;
}

bool among(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

ext::MXReturnValue count_arrays(const Attributes& attributes, int* inputs, int* outputs) {
  auto node = node_of(attributes);
  *inputs = node->inputs.size(), *outputs = node->outputs.size();
  return ext::MX_SUCCESS;
}

ext::MXReturnValue changed_inputs(const Attributes& attributes, std::vector<int>* places) {
  auto node = node_of(attributes);
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    // MXNet makes no room for the gradient of a changed input, and dropout's bank is large.
    bool is_bank = node->inputs[i] == "bank";
    if (is_bank || among(node->kind->signature.changed, node->inputs[i])) places->push_back(i);
  }
  return ext::MX_SUCCESS;
}

ext::MXReturnValue infer_types(const Attributes& attributes, std::vector<int>* in,
                               std::vector<int>* out) {
  auto assign = [](const Names& names, std::vector<int>& types) {
    for (size_t i = 0; i < names.size(); ++i) {
      int wanted = is_integer(names[i]) ? ext::kInt32 : ext::kFloat32;
      if (types[i] != -1 && types[i] != wanted) fail_for_type(names[i]);
      types[i] = wanted;
    }
  };
  auto node = node_of(attributes);
  assign(node->inputs, *in);
  assign(node->outputs, *out);
  return ext::MX_SUCCESS;
}

ext::MXReturnValue infer_shapes(const Attributes& attributes, Shapes* in, Shapes* out) {
  auto node = node_of(attributes);
  Call call(*node);
  for (size_t i = 0; i < in->size(); ++i) {
    call.gives(node->inputs[i], Shape((*in)[i].begin(), (*in)[i].end()));
  }
  node->add_outputs(call);
  for (size_t i = 0; i < out->size(); ++i) {
    const Shape& shape = call.arrays[in->size() + i].shape;
    (*out)[i].assign(shape.begin(), shape.end());
  }
  return ext::MX_SUCCESS;
}

// The interface does not say whether backward may follow, or which gradients are wanted and must
// add up. So this notes both on the way from MXNet's engine to the interface. Operators cannot be
// registered directly: the wheels are built by GCC 4.8, whose maps and functions differ from ours.
thread_local bool recording;
thread_local const mxnet::OpReqType* requests;

void listen_to(const std::string& name) {
  using Compute = mxnet::FStatefulComputeEx;
  const auto& computes = nnvm::Op::GetAttr<Compute>("FStatefulComputeEx<cpu>");
  auto& compute = const_cast<Compute&>(computes[nnvm::Op::Get(name)]);
  compute = [inner = compute](auto& state, auto& context, auto& in, auto& wanted, auto& out) {
    recording = context.need_grad || context.is_train;
    requests = wanted.data();
    inner(state, context, in, wanted, out);
  };
}

class State : public ext::CustomStatefulOp {
 public:
  explicit State(const Attributes& attributes)
      : node_(node_of(attributes)), own_(node_->kind->create()) {}

  ext::MXReturnValue Forward(Tensors* in, Tensors* out, const ext::OpResource&) override {
    Call call(*node_);
    call.recording = recorded_ = recording;
    take(call, node_->inputs, in->data());
    take(call, node_->outputs, out->data());
    own_->forward(call);
    return ext::MX_SUCCESS;
  }

  // It gets the outputs' gradients, the inputs and the outputs.
  ext::MXReturnValue Backward(Tensors* in, Tensors* out, const ext::OpResource&) override {
    if (!recorded_) fail("The forward pass was not recorded.");
    const Names &inputs = node_->inputs, &outputs = node_->outputs;
    Call call(*node_);
    take(call, outputs, in->data(), "d ");
    take(call, inputs, in->data() + outputs.size());
    take(call, outputs, in->data() + outputs.size() + inputs.size());
    for (const std::string& name : outputs) call.expect("d " + name, call.shape(name));
    for (size_t i = 0; i < inputs.size(); ++i) {
      void* data = requests[i] == mxnet::kNullOp ? nullptr : (*out)[i].data_ptr;
      Array gradient = {"d " + inputs[i], call.shape(inputs[i]), data,
                        requests[i] == mxnet::kAddTo};
      if (data && !gradient.add && !among(node_->kind->signature.differentiable, inputs[i])) {
        std::fill_n(static_cast<float*>(data), gradient.size(), 0);
      }
      call.arrays.push_back(gradient);
    }
    own_->backward(call);
    call.finish();
    return ext::MX_SUCCESS;
  }

 private:
  static void take(Call& call, const Names& names, ext::MXTensor* tensor, const char* prefix = "") {
    for (const std::string& name : names) {
      call.arrays.push_back({prefix + name, tensor->shape, tensor->data_ptr});
      ++tensor;
    }
  }

  std::shared_ptr<const Node> node_;
  std::unique_ptr<Operator> own_;
  bool recorded_ = false;
};

ext::MXReturnValue create_state(const Attributes& attributes, const ext::MXContext&, const Shapes&,
                                const std::vector<int>, ext::CustomStatefulOp** state) {
  *state = ext::CustomStatefulOp::create<State>(attributes);
  return ext::MX_SUCCESS;
}

}  // namespace

void fail(const std::string& message) { throw dmlc::Error("MXNetError: " + message); }

bool register_operator(const std::string& name, const Signature& signature,
                       std::function<std::unique_ptr<Operator>()> create) {
  const Kind& kind = kinds()[name] = {"_gluon_mp_" + name, signature, create};
  ext::Registry<ext::CustomOp>::get()
      ->add(kind.name.c_str())
      .setParseAttrs(count_arrays)
      .setMutateInputs(changed_inputs)
      .setInferType(infer_types)
      .setInferShape(infer_shapes)
      .setCreateOpState(create_state, "cpu");
  return true;
}

extern "C" {

// MXNet calls this as it loads the library.
ext::MXReturnValue initialize(int version) {
  return version == MXNET_VERSION ? ext::MX_SUCCESS : ext::MX_FAIL;
}

// library.py calls this after that.
[[gnu::visibility("default")]] void connect_operators() {
  for (const auto& [name, kind] : kinds()) {
    listen_to(kind.name);
    listen_to("_backward_" + kind.name);
  }
}
}
