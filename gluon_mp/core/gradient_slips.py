"""Lines of a one-GPU loop that change or lose the gradients."""

import contextlib
import math
import threading
import warnings
from collections.abc import Iterator, Sequence

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.core import clipping

_WITNESSES = 8
# So many updates in a row that each follow a lost gradient are no chance: in a loop that has never
# done otherwise, and in any loop.
_HABIT, _LATE_HABIT = 3, 20


class GradientSlips:
    """Watches the squared norms of a few small gradients, which takes one call for each look."""

    def __init__(self, params: Sequence[Parameter]) -> None:
        dense = [param for param in params if not mxnet_private.is_sparse(param)]
        self._by_size = sorted(dense, key=lambda param: math.prod(param.shape))
        self._locks = {context: threading.Lock() for context in params[0].list_ctx()}
        self._updates = self._in_a_row = 0
        self.lost: str | None = None  # How, if a gradient was since the last update.
        self.begin()

    def begin(self) -> None:
        trained = [param for param in self._by_size if param.grad_req != "null"][:_WITNESSES]
        self._witnesses = [param for param in trained if param.dtype == trained[0].dtype]
        self._left: dict[mx.Context, NDArray] = {}  # By the context's last backward pass.
        self._pairs: list[tuple[NDArray, NDArray]] = []

    @contextlib.contextmanager
    def backward(self, context: mx.Context) -> Iterator[None]:
        if context not in self._locks:  # The reduction says so.
            yield
            return
        with self._locks[context]:
            self._look_again(context)
            yield
            self._left[context] = self._look(context)

    def before_reduction(self) -> None:
        for context in list(self._left):
            self._look_again(context)

    def after_reduction(self) -> None:
        """Only now does the host wait for the backward passes."""
        self._reduced, self._clips = self._look(next(iter(self._locks))), clipping.calls.copy()
        for left, found in self._pairs:
            if not np.array_equal(left.asnumpy(), found.asnumpy(), equal_nan=True):
                raise RuntimeError(
                    "The gradients were changed between rescaler.backward and allreduce_grads. "
                    "Clip after allreduce_grads(), and remove zero_grad(): the rescaler starts "
                    "each update from zero."
                )

    def discard(self, grads: Sequence[NDArray]) -> None:
        """These were reduced, and the next update begins though they were not applied."""
        if 0 < clipping.global_norm(grads) < math.inf:  # An overflow is a reason to skip.
            self.lost = "unseen" if clipping.calls == self._clips else "clipped"

    def before_update(self, grads: Sequence[NDArray]) -> None:
        self._check_lost()
        first, *others = (norms.asnumpy() for norms in list(map(self._look, self._locks)))
        if not all(np.allclose(first, other, 1e-4, 0, equal_nan=True) for other in others):
            raise RuntimeError(
                "The gradients were changed on some contexts only, so the replicas would drift "
                "apart. Clip with gluon_mp.clip_grad_global_norm(params, max_norm)."
            )
        if first.any() or self._clips["zeroing"] != clipping.calls["zeroing"]:
            return
        # The square of a smaller norm may have underflowed in a clip.
        if 1e-20 < self._reduced.asnumpy().sum() < math.inf and not clipping.global_norm(grads):
            raise RuntimeError(
                "The gradients were zeroed between allreduce_grads and the update. Remove "
                "zero_grad(): the rescaler starts each update from zero."
            )

    def _check_lost(self) -> None:
        """A loop that accumulates loses a gradient each time. One that skips does so now and then,
        and mostly for the norm that the clip returned.
        """
        said = (
            "The gradient of an earlier allreduce_grads() was never applied, and is lost. To "
            "accumulate, call backward on all pieces, and then allreduce_grads() once. To skip an "
            "update, call rescaler.reset()."
        )
        self._updates += 1
        self._in_a_row = self._in_a_row + 1 if self.lost else 0
        is_habit = self._in_a_row >= (_HABIT if self._updates <= _HABIT + 1 else _LATE_HABIT)
        if is_habit or self._updates == 1 and self.lost == "unseen":
            raise RuntimeError(said)
        if self.lost == "unseen" or self._in_a_row == self._updates:
            warnings.warn(said, stacklevel=6)

    def _look_again(self, context: mx.Context) -> None:
        if (left := self._left.pop(context, None)) is not None:
            self._pairs.append((left, self._look(context)))

    def _look(self, context: mx.Context) -> NDArray:
        grads = [param.grad(context) for param in self._witnesses if param.grad_req != "null"]
        with autograd.pause():
            return nd.multi_sum_sq(*grads, num_arrays=len(grads)) if grads else nd.zeros(1, context)
