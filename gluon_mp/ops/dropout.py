"""Dropout masks that do not depend on how an update is cut, or on its padding.

The host hashes the seed, the update, the row's place and the position into two keys for each
token. At site s, a token's mask is row (start + s x stride) mod BANK_ROWS of a fixed bank. As that
number is prime, any two tokens or sites draw their rows independently.
"""

from typing import NamedTuple

import numpy as np

from gluon_mp.ops.arrays import Array, constant_for

BANK_ROWS = 4093
_MAX_SITES = 2**24 // BANK_ROWS - 1  # Row numbers are worked out in float32, and must be exact.


class Mask(NamedTuple):
    """One site's mask. Attention has a site for each head, from `site` on."""

    starts: Array  # (rows, time) in float32. Time may be longer than that of the values.
    strides: Array
    site: int
    bank: Array  # (BANK_ROWS, channels): 0, or 1 / (1 - rate).
    # An array with the values' time as its axis 1, which many sites share, and the values' axis.
    like: Array = None
    time_axis: int = 1


class Noise:
    """Hands out the masks of one forward pass. Without keys, nothing is dropped."""

    def __init__(
        self,
        starts: Array = None,
        strides: Array = None,
        layout: tuple[Array, int] = (None, 1),
        sites: list[int] | None = None,
    ) -> None:
        self._starts, self._strides, self._layout = starts, strides, layout
        self._sites = [] if sites is None else sites  # How many each mask has taken.

    def over(self, ids: Array, time_axis: int) -> "Noise":
        """The same series of masks, for the tokens of these (rows, time) ids."""
        return Noise(self._starts, self._strides, (ids, time_axis), self._sites)

    def mask(self, rate: float, channels: int, sites: int = 1) -> Mask | None:
        if self._starts is None or not rate:
            return None
        site = sum(self._sites)
        self._sites.append(sites)
        if site + sites > _MAX_SITES:
            raise ValueError(f"A model may have {_MAX_SITES} sites of dropout, and no more.")
        bank = constant_for(self._starts, mask_bank, rate, channels)
        return Mask(self._starts, self._strides, site, bank, *self._layout)


NO_NOISE = Noise()


def noise_keys(seed: int, update: int, places: np.ndarray, time: int) -> tuple[np.ndarray, ...]:
    """The `starts` and `strides` for the rows at these places of an update."""
    key = np.random.SeedSequence([seed, update]).generate_state(1, np.uint64)
    tokens = places.astype(np.uint64)[:, None] << np.uint64(32) | np.arange(time, dtype=np.uint64)
    hashed = _mix(_mix(tokens) ^ key)
    strides, starts = np.divmod(hashed, np.uint64(BANK_ROWS))
    return starts.astype(np.float32), (strides % np.uint64(BANK_ROWS - 1)).astype(np.float32) + 1


def mask_bank(rate: float, channels: int) -> np.ndarray:
    """Every channel is dropped in the same share of the rows, whatever the bank's width."""
    dropped = min(round(rate * BANK_ROWS), BANK_ROWS - 1)
    column = np.full(BANK_ROWS, BANK_ROWS / (BANK_ROWS - dropped), np.float32)
    column[:dropped] = 0
    random = np.random.RandomState(0)  # NumPy never changes this generator's stream.
    return np.stack([random.permutation(column) for _ in range(channels)], axis=1)


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: each bit of the input flips half the bits of the output."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
