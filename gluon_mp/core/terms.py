"""What a loss function returns for one shard: terms, each with its losses and its mask."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.core.sharding import to_context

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
        self._mask = mask.detach() if isinstance(mask, NDArray) else np.array(mask)

    def weights(self, factor: float) -> NDArray:
        """The gradient of `factor` times the masked sum, with respect to the losses."""
        context, dtype = self.losses.context, self.losses.dtype
        if isinstance(self._mask, NDArray):
            mask = self._mask.as_in_context(context).astype(dtype, copy=False)
            return mask if factor == 1 else mask * factor
        with np.errstate(over="ignore"):  # The loss scale learns of it from the norm.
            return to_context((self._real * factor).astype(dtype), context)

    def forget_graph(self) -> None:
        """Also in the caller's array, which would keep a retained graph's memory."""
        bare = self.losses.detach()
        self.losses.handle, bare.handle = bare.handle, self.losses.handle
        self.losses = self.losses.detach()

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self._real))

    def sum(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.losses.asnumpy()[self._real].sum(dtype=float))

    @functools.cached_property
    def _real(self) -> np.ndarray:
        mask = self._mask.asnumpy() if isinstance(self._mask, NDArray) else self._mask
        real = mask == 1
        if not (real | (mask == 0)).all():
            raise ValueError("The mask may hold only 0 and 1. Put weights into the losses.")
        return real


def pairs_of(returned: Terms) -> Mapping[str, tuple[NDArray, Any]]:
    pairs = returned if isinstance(returned, Mapping) else {UNNAMED: returned}
    if not pairs or not all(isinstance(name, str) and _is_pair(pairs[name]) for name in pairs):
        raise ValueError(
            "A loss is (losses, mask), unreduced and of one shape, with the losses in an NDArray. "
            "Several are {name: (losses, mask)}."
        )
    return pairs


def _is_pair(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], NDArray)
