"""What a loss function returns for one micro-batch: terms, each with its losses and its mask."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from mxnet import autograd
from mxnet.ndarray import NDArray

from gluon_mp.ops.arrays import to_context

Terms = tuple[NDArray, Any] | Mapping[str, tuple[NDArray, Any]]
UNNAMED = "loss"  # The name of a term that is returned as a bare pair.


class Term:
    """A mask that is on the host stays there, and one on a device is read as late as possible."""

    def __init__(self, losses: NDArray, mask: Any) -> None:
        if losses.shape != np.shape(mask):
            raise ValueError(
                f"The losses have shape {losses.shape} and the mask {np.shape(mask)}. Pass one "
                "loss per token, not summed or averaged; Gluon's loss blocks average over all "
                "axes but the first."
            )
        self.losses = losses
        with autograd.pause():  # A copy, as the loop may refill its array before this is read.
            self._mask = mask.copy() if isinstance(mask, NDArray) else np.array(mask)

    def weights(self, factor: float) -> NDArray:
        """The gradient of `factor` times the masked sum, with respect to the losses."""
        context, dtype = self.losses.context, self.losses.dtype
        if isinstance(self._mask, NDArray):
            mask = self._mask.as_in_context(context).astype(dtype, copy=False)
            return mask if factor == 1 else mask * factor
        with np.errstate(over="ignore"):  # The loss scale learns of it from the norm.
            return to_context((self._on_host * factor).astype(dtype), context)

    def forget_graph(self) -> None:
        """Also in the caller's array, which would keep a retained graph's memory."""
        bare = self.losses.detach()
        self.losses.handle, bare.handle = bare.handle, self.losses.handle
        self.losses = self.losses.detach()

    @property
    def count(self) -> float:
        """The sum of the mask."""
        return float(self._on_host.sum())

    def sum(self) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            return float((self.real_losses() * self._on_host[self._on_host > 0]).sum())

    def real_losses(self) -> np.ndarray:
        return self.losses.asnumpy()[self._on_host > 0]

    @functools.cached_property
    def _on_host(self) -> np.ndarray:
        mask = self._mask.asnumpy() if isinstance(self._mask, NDArray) else self._mask
        weights = mask.astype(float)
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("The mask holds weights, which must be finite and at least 0.")
        return weights


class CachedGradient(NamedTuple):
    """A micro-batch's part of a loss over the whole update, whose gradient is already known."""

    heads: list[NDArray]
    grads: list[NDArray]
    terms: dict[str, Term]  # The update's, which one micro-batch carries for all.
    retain: bool  # Another micro-batch's graph is waiting on the same device.


def terms_of(returned: Terms) -> dict[str, Term]:
    return {name: Term(*pair) for name, pair in _pairs_of(returned).items()}


def heads_of(
    terms: Mapping[str, Term], counts: Mapping[str, float], scale: float
) -> tuple[list[NDArray], list[NDArray]]:
    """The arguments of a backward pass for `scale` x `unit(counts)` x the sum of the means."""
    # Terms may share their losses, and MXNet keeps only the last gradient of a repeated head.
    heads = {id(term.losses): term.losses for term in terms.values()}
    weights: dict[int, NDArray] = {}
    with autograd.pause():
        for name, term in terms.items():
            own = term.weights(scale * (unit(counts) / counts[name] if counts.get(name) else 1))
            head = id(term.losses)
            weights[head] = weights[head] + own if head in weights else own
    return list(heads.values()), list(weights.values())


def unit(counts: Mapping[str, float]) -> float:
    """The count whose term has the weight 1. A bare pair's, as its backward pass never waits."""
    return counts.get(UNNAMED) or min(filter(None, counts.values()), default=1)


def _pairs_of(returned: Terms) -> Mapping[str, tuple[NDArray, Any]]:
    pairs = returned if isinstance(returned, Mapping) else {UNNAMED: returned}
    if not pairs or not all(isinstance(name, str) and _is_pair(pairs[name]) for name in pairs):
        raise ValueError(
            "A loss is (losses, mask), of one shape and not summed or averaged, with the losses in "
            "an NDArray. Several are {name: (losses, mask)}."
        )
    return pairs


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], NDArray)
