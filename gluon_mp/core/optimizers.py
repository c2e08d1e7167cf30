"""The optimizers that `--optimizer` names, and the ways to update many tensors in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import nd
from mxnet.ndarray import NDArray
from mxnet.optimizer import Adam

from gluon_mp.base import mxnet_private
from gluon_mp.base.errors import UserError
from gluon_mp.core.adam import LAMB, AdamW, Step, moments, next_steps, rule
from gluon_mp.core.refusals import DIVERGING
from gluon_mp.ops.kernels import Operator

_AT_ONCE = 50  # The most tensors that `multi_adamw_update` takes.
# MXNet's test stubs, and one for matrices only.
_NOT_GENERAL = {"test", "ccsgd", "groupadagrad"}
_BERT_ADAM = "gluonnlp.optimizer.bert_adam.BERTAdam"


class _Tensor(NamedTuple):
    weight: NDArray
    grad: NDArray
    mean: NDArray
    variance: NDArray


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings that only Adam and its variants take. The loop sets the rate."""
    name = name.lower()
    if name in ("adamw", "bertadam"):
        return AdamW(bias_correction=name == "adamw", wd=wd, **adam)
    if name in ("adam", "lamb"):
        return (Adam if name == "adam" else LAMB)(wd=wd, **adam)
    stock = {n for n, kind in mx.optimizer.Optimizer.opt_registry.items() if kind not in DIVERGING}
    known = sorted({*stock, "adamw", "bertadam"} - _NOT_GENERAL)
    if name not in known:
        raise UserError(f"--optimizer {name} is not one of {', '.join(known)}.")
    return mx.optimizer.create(name, wd=wd)


def update_many_at_once(trainer: mx.gluon.Trainer, kernel: Operator | None = None) -> None:
    """With `Kernels.adam`, or else with MXNet's operators, which pay only on GPUs.

    A user's subclass may have a rule of its own, so it is left as it is.
    """
    optimizer, kind = trainer.optimizer, type(trainer.optimizer)
    params = enumerate(mxnet_private.trainer_parameters(trainer))
    dense = [(at, param) for at, param in params if not mxnet_private.is_sparse(param)]
    usual = {at for at, param in dense if param.list_data()[0].dtype == np.float32}

    def update(adam: Adam, indices: list[int], arrays: list[tuple[Any, ...]]) -> None:
        tensors = [_Tensor(weight, grad, *state) for weight, grad, state in arrays]
        if kernel:
            _in_one_pass(kernel, adam, tensors, next_steps(adam, indices))
            return
        # Outside a bulk, a GPU is waited for after each call.
        with mx.engine.bulk(len(tensors)):
            (_lamb if kind is LAMB else _adam)(adam, indices, tensors)

    if kernel:
        if kind in (Adam, AdamW) and not optimizer.clip_gradient:
            mxnet_private.update_in_lists(trainer, usual, update)
    elif kind in (Adam, AdamW, LAMB):
        mxnet_private.update_in_lists(trainer, usual, update)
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
