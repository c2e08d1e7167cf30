"""Checks for lines of a one-GPU loop that change the gradients, and for replicas that differ."""

import math
from collections.abc import Collection, Sequence

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.comm.workers import Workers
from gluon_mp.core.refusals import warn_of_batch_norm
from gluon_mp.ops.norm import global_norm
from gluon_mp.replicas.gradients import Gradients, Phase

# Each look makes the host wait for a device. A misplaced line is in every update, so the checks
# run in the first ones, and then once in an interval.
FIRST_UPDATES, INTERVAL = 10, 100
_WITNESSES = 8


class GradientChecks:
    """Watches the squared norms of a few small gradients, which takes one call for each look."""

    def __init__(self, gradients: Gradients) -> None:
        self._gradients = gradients
        dense = [param for param in gradients.params if not mxnet_private.is_sparse(param)]
        self._by_size = sorted(dense, key=lambda param: math.prod(param.shape))
        self.begin(is_due=False)

    def begin(self, is_due: bool) -> None:
        trained = [p for p in self._by_size if p.grad_req != "null"] if is_due else []
        self._witnesses = [p for p in trained[:_WITNESSES] if p.dtype == trained[0].dtype]
        self._left: dict[mx.Context, NDArray] = {}  # By the context's last backward pass.
        self._pairs: list[tuple[NDArray, NDArray]] = []

    def after_pass(self, contexts: Collection[mx.Context]) -> None:
        self._left |= {context: self._look(context) for context in contexts if self._witnesses}

    def before_pass(self, contexts: Collection[mx.Context]) -> None:
        for context in contexts:
            if (left := self._left.pop(context, None)) is not None:
                self._pairs.append((left, self._look(context)))

    def before_reduction(self) -> None:
        self.before_pass(list(self._left))
        for left, found in self._pairs:
            if not np.array_equal(left.asnumpy(), found.asnumpy(), equal_nan=True):
                raise RuntimeError(
                    "The gradients were changed between rescaler.backward and allreduce_grads. "
                    "Clip after allreduce_grads(), and remove zero_grad(): the rescaler starts "
                    "each update from zero."
                )

    def after_reduction(self) -> None:
        if self._witnesses:
            self._reduced = self._look(self._gradients.contexts[0])

    def before_update(self) -> None:
        """Only once, as the first of several Trainers may change the gradients that it applies."""
        if not self._witnesses:
            return
        gradients, looks = self._gradients, list(map(self._look, self._gradients.contexts))
        self._witnesses = []
        first, *others = (look.asnumpy() for look in looks)
        if not all(np.allclose(first, other, 1e-4, 0, equal_nan=True) for other in others):
            raise RuntimeError(
                "The gradients were changed on some contexts only, so the replicas would drift "
                "apart. Clip with gluon_mp.clip_grad_global_norm(params, max_norm)."
            )
        if first.any() or gradients.phase is Phase.ZEROED:
            return
        # The square of a smaller norm may have underflowed in a clip.
        had_values = 1e-20 < self._reduced.asnumpy().sum() < math.inf
        if had_values and not global_norm(replicas[0] for replicas in gradients.arrays()):
            raise RuntimeError(
                "The gradients were zeroed between allreduce_grads and the update. Remove "
                "zero_grad(): the rescaler starts each update from zero."
            )

    def _look(self, context: mx.Context) -> NDArray:
        grads = [param.grad(context) for param in self._witnesses if param.grad_req != "null"]
        with autograd.pause():
            return nd.multi_sum_sq(*grads, num_arrays=len(grads)) if grads else nd.zeros(1, context)


class BatchNormWatch:
    """A Trainer knows no blocks, but a BatchNorm that reads its batch moves its mean."""

    def __init__(self, params: Sequence[Parameter]) -> None:
        self._means = [param for param in params if param.name.endswith("running_mean")]
        self._values: list[bytes] = []
        self.look(was_cut=False)

    def look(self, was_cut: bool) -> None:
        before = self._values
        self._values = [param.list_data()[0].asnumpy().tobytes() for param in self._means]
        moved = [p.name for p, old, new in zip(self._means, before, self._values) if old != new]
        if moved and was_cut:
            self._means = []
            warn_of_batch_norm(moved[0])


def check_replicas(params: Sequence[Parameter], workers: Workers) -> None:
    """Compares the norms of the trained weights, which spares a GPU the copy of them."""
    trained = [param for param in params if param.grad_req != "null"]
    contexts = params[0].list_ctx()
    if len(contexts) * workers.size == 1:
        return
    own = {str(ctx): global_norm(param.data(ctx) for param in trained) for ctx in contexts}
    firsts: dict[bool, float] = {}  # CPUs and GPUs round the norm differently.
    for rank, norms in enumerate(workers.gather(own)):
        for context, norm in norms.items():
            first = firsts.setdefault(context.startswith("gpu"), norm)
            if not np.isclose(norm, first, 1e-12, 0, equal_nan=True):
                place = f"{context} of rank {rank}" if workers.size > 1 else context
                raise RuntimeError(
                    f"The weights on {place} differ from the first device's. Every process must "
                    "call load and set_learning_rate alike, and a change of weights in place must "
                    "reach all of param.list_data()."
                )
