"""The ways to update many tensors in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import nd
from mxnet.ndarray import NDArray
from mxnet.optimizer import Adam

from gluon_mp.base import mxnet_private
from gluon_mp.ops.kernels import PLAIN, Kernels, Operator
from gluon_mp.ops.native import library
from gluon_mp.ops.native.operators import NATIVE
from gluon_mp.optimizers.adam import LAMB, AdamW, Step, moments, next_steps, rule

_AT_ONCE = 50  # The most tensors that `multi_adamw_update` takes.
_BERT_ADAM = "gluonnlp.optimizer.bert_adam.BERTAdam"


class _Tensor(NamedTuple):
    weight: NDArray
    grad: NDArray
    mean: NDArray
    variance: NDArray


def update_many_at_once(trainer: mx.gluon.Trainer, kernels: Kernels | None = None) -> None:
    """In the fastest way that the device has, or that these `kernels` have."""
    if mxnet_private.trainer_parameters(trainer)[0].list_ctx()[0].device_type == "gpu":
        group_updates(trainer)
        return
    kernels = kernels or (NATIVE if library.load() is None else PLAIN)
    if kernels.adam:
        group_updates(trainer, kernels.adam)


def group_updates(trainer: mx.gluon.Trainer, kernel: Operator | None = None) -> None:
    """With `Kernels.adam`, or else with MXNet's operators, which pay only on GPUs.

    A user's subclass may have a rule of its own, so it is left as it is.
    """
    optimizer, kind = trainer.optimizer, type(trainer.optimizer)
    params = enumerate(mxnet_private.trainer_parameters(trainer))
    dense = {at: param for at, param in params if not mxnet_private.is_sparse(param)}

    def takes(adam: Adam, index: int) -> bool:
        """Asked at each update, as `load_states` replaces the optimizer and `cast` the type."""
        fits = type(adam) is kind and not (kernel and adam.clip_gradient)
        return fits and index in dense and dense[index].dtype in ("float32", np.float32)

    def update(adam: Adam, indices: list[int], arrays: list[tuple[Any, ...]]) -> None:
        tensors = [_Tensor(weight, grad, *state) for weight, grad, state in arrays]
        if kernel:
            _in_one_pass(kernel, adam, tensors, next_steps(adam, indices))
            return
        # Outside a bulk, a GPU is waited for after each call.
        with mx.engine.bulk(len(tensors)):
            (_lamb if kind is LAMB else _adam)(adam, indices, tensors)

    if kind in (Adam, AdamW) or kind is LAMB and not kernel:
        mxnet_private.update_in_lists(trainer, takes, update)
    elif kernel:
        return
    elif kind is mx.optimizer.SGD or f"{kind.__module__}.{kind.__name__}" == _BERT_ADAM:
        optimizer.aggregate_num = _AT_ONCE


def _in_one_pass(kernel: Operator, adam: Adam, tensors: list[_Tensor], steps: list[Step]) -> None:
    shared = {"rescale": adam.rescale_grad, "beta1": adam.beta1, "beta2": adam.beta2}
    for own in set(steps):
        alike = [tensor for tensor, step in zip(tensors, steps) if step == own]
        kernel(alike, **own._asdict(), **shared)


def _adam(adam: Adam, indices: list[int], tensors: list[_Tensor]) -> None:
    stepped = list(zip(tensors, next_steps(adam, indices)))
    for some in _in_batches([(tensor, step) for tensor, step in stepped if step.penalty]):
        # With the roles swapped, SGD adds weights to gradients.
        inputs = [array for tensor, _ in some for array in (tensor.grad, tensor.weight)]
        rates = _listed([-step.penalty / adam.rescale_grad for _, step in some])
        settings = {"num_weights": len(some), "lrs": rates, "wds": [0] * len(some)}
        mxnet_private.invoke("multi_sgd_update", inputs, settings, out=inputs[::2])
    _take_steps(adam, stepped, into="weight")


def _lamb(lamb: LAMB, indices: list[int], tensors: list[_Tensor]) -> None:
    """`multi_lamb_update` leaks host memory at every call. The norms here are right on GPUs."""
    vectors, matrices, rates = [], [], []
    for tensor, (rate, decay, count) in zip(tensors, mxnet_private.count_step(lamb, indices)):
        if tensor.weight.ndim == 1:
            vectors.append((tensor, rule(lamb, rate, decay, count)))
        else:
            # A step back from a weight that is shrunk to nothing leaves the step itself.
            back = rule(lamb, -1, decay, count)
            matrices.append((tensor, back._replace(shrink=1 + back.shrink)))
            rates.append(rate)
    _take_steps(lamb, vectors, into="weight")
    _take_steps(lamb, matrices, into="grad")
    for some, own in zip(_in_batches(matrices), _in_batches(rates)):
        inputs, count = [array for tensor, _ in some for array in tensor[:2]], len(some)
        squares = [nd.multi_sum_sq(*inputs[start::2], num_arrays=count) for start in (0, 1)]
        given, no_decay = nd.array(own, inputs[0].context), nd.zeros(count, inputs[0].context)
        inputs += [nd.multi_lars(given, *squares, no_decay, eta=1, eps=0), no_decay]
        settings = {"num_weights": count}
        mxnet_private.invoke("preloaded_multi_sgd_update", inputs, settings, out=inputs[:-2:2])


def _take_steps(adam: Adam, stepped: list[tuple[_Tensor, Step]], into: str) -> None:
    """The moments move in place, and the weights after the step go into that field."""
    if not stepped:
        return
    rescale = nd.array([adam.rescale_grad], stepped[0][0].weight.context)
    for epsilon in {step.epsilon for _, step in stepped}:
        for some in _in_batches([pair for pair in stepped if pair[1].epsilon == epsilon]):
            inputs = [array for tensor, _ in some for array in tensor]
            settings = {
                "num_weights": len(some),
                "lrs": _listed([step.rate for _, step in some]),
                "wds": _listed([step.shrink for _, step in some]),
                "etas": [1] * len(some),
                "epsilon": epsilon,
                **moments(adam),
            }
            results = [getattr(tensor, into) for tensor, _ in some]
            mxnet_private.invoke("_multi_adamw_update", [*inputs, rescale], settings, out=results)


def _in_batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE)]


def _listed(numbers: Sequence[float]) -> str:
    """Operators take their settings as text. Printing a float is slow, and most are equal."""
    texts = {number: f"{number:.9g}" for number in set(numbers)}
    return f"[{','.join(map(texts.__getitem__, numbers))}]"
