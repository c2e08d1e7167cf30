"""Dividing rows or devices among parts, and the one tree in which shards' gradients are added.

Float addition depends on its order. The tree halves its leaves again and again, the larger half
first. A device gets a whole branch, so the devices' sums are in turn the leaves of such a tree.
"""

import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def even_slices(rows: int, parts: int) -> list[slice]:
    """Consecutive slices whose sizes differ by at most one, the larger first."""
    size, larger = divmod(rows, parts)
    bounds = [part * size + min(part, larger) for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in zip(bounds, bounds[1:])]


def bounds_by_tokens(lengths: Sequence[int], parts: int) -> list[int]:
    """Cuts ascending lengths into up to `parts`, so that the largest is smallest with its padding.

    >>> bounds_by_tokens([2, 2, 3, 3, 7, 8, 9, 9], 3)
    [0, 4, 6, 8]
    """

    def within(tokens: int) -> list[int]:
        bounds = [len(lengths)]
        while stop := bounds[-1]:
            bounds.append(max(stop - tokens // lengths[stop - 1], 0))
        return bounds[::-1]

    limits = range(lengths[-1], lengths[-1] * len(lengths) + 1)
    least = bisect.bisect_left(limits, True, key=lambda tokens: len(within(tokens)) <= parts + 1)
    return within(limits[least])


def branches(leaves: int, parts: int, start: int = 0) -> list[slice]:
    """A branch of the tree for each part. Some are empty if there are too few leaves.

    >>> [(own.start, own.stop) for own in branches(4, 3)]
    [(0, 1), (1, 2), (2, 4)]
    """
    if parts == 1:
        return [slice(start, start + leaves)]
    first = _half(leaves)
    return branches(first, _half(parts), start) + branches(leaves // 2, parts // 2, start + first)


def add_in_tree(leaves: Sequence[T], add: Callable[[T, T], T]) -> T:
    """
    >>> add_in_tree("abcde", "({}+{})".format)
    '(((a+b)+c)+(d+e))'
    """
    if len(leaves) == 1:
        return leaves[0]
    first = _half(len(leaves))
    return add(add_in_tree(leaves[:first], add), add_in_tree(leaves[first:], add))


def sums_after(leaves: int) -> list[int]:
    """For leaves that come one at a time: how many of the tree's sums each makes possible.

    >>> sums_after(4)
    [0, 1, 0, 2]
    """
    return add_in_tree([[0]] * leaves, lambda a, b: [*a, *b[:-1], b[-1] + 1]) if leaves else []


def _half(count: int) -> int:
    return (count + 1) // 2
