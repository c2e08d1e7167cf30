"""A text that is longer than the model's rows is read through overlapping windows."""

import numpy as np


def windows(tokens: int, room: int, step: int) -> list[range]:
    """Stretches of at most `room` tokens that start `step` apart, and leave none out.

    >>> windows(7, room=4, step=2)
    [range(0, 4), range(2, 6), range(4, 7)]
    """
    step = min(step, room)
    starts = range(0, max(tokens - room, 0) + step, step)
    return [range(start, min(start + room, tokens)) for start in starts]


def best_windows(places: np.ndarray, cut: list[range]) -> np.ndarray:
    """For each token's place, the window in whose middle it is, and so has most context.

    >>> best_windows(np.arange(7), windows(7, room=4, step=2)).tolist()
    [0, 0, 0, 1, 1, 2, 2]
    """
    borders = [(one.stop + following.start) // 2 for one, following in zip(cut, cut[1:])]
    return np.searchsorted(borders, places, side="right")
