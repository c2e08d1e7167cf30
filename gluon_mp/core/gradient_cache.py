"""A loss over the whole update, in one micro-batch's memory (Gao et al. 2021).

Every micro-batch's outputs are computed with no graph and joined. The loss gives its gradient for
them, and each micro-batch runs again, to take its rows of that gradient back to the weights.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.core import rows
from gluon_mp.core.rescaler import LossRescaler
from gluon_mp.core.terms import CachedGradient, Term, Terms, heads_of, terms_of
from gluon_mp.ops.arrays import to_context
from gluon_mp.replicas.devices import Devices

UpdateLoss = Callable[[dict[str, NDArray]], Terms]
Forward = Callable[[mx.Context], rows.Flat]


class GradientCache:
    def __init__(
        self,
        net: mx.gluon.Block,
        rescaler: LossRescaler,
        devices: Devices,
        keeps_graphs: bool,
        is_users: bool,
    ) -> None:
        """`keeps_graphs` spares the second passes, and takes the memory of the whole batch."""
        self._rescaler, self._devices = rescaler, devices
        self._keeps_graphs, self._is_users = keeps_graphs, is_users
        layers = mxnet_private.batch_norms(net)
        self._statistics = [p for layer in layers for p in (layer.running_mean, layer.running_var)]

    def first_pass(
        self, forwards: Sequence[Forward], update_loss: UpdateLoss
    ) -> tuple[list[Callable[[mx.Context], CachedGradient]], dict[str, float]]:
        """The second passes, and this worker's counts. The update's first pass carries the loss."""
        passes = self._devices.count_passes(len(forwards))
        outputs: dict[int, rows.Flat] = {}
        last: dict[mx.Context, int] = {}

        def is_kept(device: mx.Context) -> bool:
            return self._keeps_graphs or passes[device] == 1

        def compute(device: mx.Context, number: int) -> None:
            run = _with_graph if is_kept(device) else self._without_graph
            outputs[number], last[device] = run(forwards[number], device), number

        def wait_for(device: mx.Context) -> None:
            if not is_kept(device):
                outputs[last[device]] = rows.on_host(outputs[last[device]])

        self._devices.run(compute, range(len(forwards)), wait_for)
        parts = [outputs[number] for number in range(len(forwards))]
        joined, before = rows.join(parts, self._rescaler.workers)
        if not parts:
            return [], {}
        starts = list(itertools.accumulate(map(rows.count_rows, parts), initial=before))
        terms, of_outputs, of_weights = self._differentiate(update_loss, joined)

        def second_pass(number: int, device: mx.Context) -> CachedGradient:
            own, found = slice(starts[number], starts[number + 1]), outputs.pop(number)
            if not is_kept(device):
                found = forwards[number](device)
                if self._is_users:
                    _check_repeated(found, {name: array[own] for name, array in joined.items()})
            pairs = [(to_context(found[name], device), grad[own]) for name, grad in of_outputs]
            if is_first := starts[number] == 0:
                pairs += [(param.data(device), grad) for param, grad in of_weights]
            # Times 1, since an array that the graph did not make, or makes twice, is no head.
            heads = [array * 1 for array, _ in pairs]
            grads = [to_context(grad, head.context) for head, (_, grad) in zip(heads, pairs)]
            retain = is_kept(device) and number != last[device]
            return CachedGradient(heads, grads, terms if is_first else {}, retain)

        counts = {name: 0 if before else term.count for name, term in terms.items()}
        return [functools.partial(second_pass, number) for number in range(len(parts))], counts

    def _without_graph(self, forward: Forward, device: mx.Context) -> rows.Flat:
        """BatchNorm's statistics are put back, as the second pass moves them."""
        with autograd.pause(train_mode=True):
            kept = [param.data(device).copy() for param in self._statistics]
            outputs = forward(device)
            for param, values in zip(self._statistics, kept):
                values.copyto(param.data(device))
        return outputs

    def _differentiate(
        self, update_loss: UpdateLoss, joined: dict[str, np.ndarray]
    ) -> tuple[dict[str, Term], list[tuple[str, np.ndarray]], list[tuple[Parameter, np.ndarray]]]:
        """The terms, and their gradient for the outputs and for weights that the loss reads."""
        gradients = self._rescaler.gradients
        inputs = {name: to_context(array, gradients.contexts[0]) for name, array in joined.items()}
        variables = {}
        for name in (name for name, array in joined.items() if array.dtype.kind == "f"):
            inputs[name].attach_grad()
            variables[mxnet_private.variables_behind([inputs[name]])[0]] = name
        with autograd.record():
            terms = terms_of(update_loss(inputs))
        counts = {name: term.count for name, term in terms.items()}
        heads, head_grads = heads_of(terms, counts, self._rescaler.loss_scale)
        used = [variables[at] for at in mxnet_private.variables_behind(heads) if at in variables]
        weights = gradients.weights_behind(heads)
        if not used:
            raise ValueError("The loss does not depend on any floating-point result of forward.")
        arrays = [inputs[name] for name in used] + [param.data(ctx) for param, ctx in weights]
        grads = [grad.asnumpy() for grad in autograd.grad(heads, arrays, head_grads)]
        of_weights = [(param, grad) for (param, _), grad in zip(weights, grads[len(used) :])]
        return terms, list(zip(used, grads)), of_weights


def _with_graph(forward: Forward, device: mx.Context) -> rows.Flat:
    with autograd.record():
        return forward(device)


def _check_repeated(found: rows.Flat, expected: dict[str, Any]) -> None:
    for name, values in rows.on_host(found).items():
        first = expected[name].astype(float)
        rounding = 1e-3 * np.abs(first[np.isfinite(first)]).max(initial=0)
        if not np.allclose(values, first, 0, rounding, equal_nan=True):
            raise ValueError(
                "forward gave other results when it ran again on the same rows, so their gradient "
                "would be wrong. It may draw from MXNet's generators, which are seeded, but not "
                "from NumPy's, Python's or cuDNN's: use nd.Dropout(..., cudnn_off=True)."
            )
