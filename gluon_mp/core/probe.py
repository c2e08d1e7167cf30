"""Noticing a loss that depends on how the batch is cut, by computing it both ways.

No look at one graph can tell: `/ 16` and `/ len(x)` record the same on 16 rows.
"""

import collections
import contextlib
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np

from gluon_mp.core.sharding import Batch
from gluon_mp.core.terms import Terms, terms_of
from gluon_mp.replicas.devices import clear_errors

_ROWS = 4
_REPEATS = 30  # A loss that is random in some calls must not repeat by chance.

Result = dict[str, tuple[float, float, list[float]]]  # Each term's sum, count and real losses.


def check_cut(loss_fn: Callable[..., Terms], batch: Batch, own: range, context: mx.Context) -> None:
    """Refuses only a difference that is no rounding, and that repeats bit for bit."""
    default = mx.current_context()

    def compute(rows: list[int]) -> Result:
        with default, mx.autograd.pause(train_mode=False):
            terms = terms_of(loss_fn(*batch.on(context, rows)))
            return {name: (t.sum(), t.count, t.real_losses().tolist()) for name, t in terms.items()}

    def probe() -> str | None:
        try:
            return _difference(compute, list(own[:_ROWS]), own[_ROWS % len(own)])
        except Exception:  # It may need a graph, or more rows. The update shows any real fault.
            clear_errors()
            return None

    # MXNet's generators are per thread, so the user's numbers stay as they are.
    with keeping_host_generators(), ThreadPoolExecutor(1, "probe") as thread:
        found = thread.submit(probe).result()
    if found:
        raise ValueError(
            f"{found}, so the devices would change the result. Return one loss per token or row, "
            "unreduced, and do not divide by the rows or tokens. For a loss over the whole batch, "
            "such as in-batch negatives, pass forward=. To fix the cut instead, pass shards=."
        )


@contextlib.contextmanager
def keeping_host_generators() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _difference(compute: Callable[[list[int]], Result], rows: list[int], other: int) -> str | None:
    cuts = [rows, rows[:1], rows[1:]]
    results = [compute(cut) for cut in cuts]
    whole, *parts = results
    for name, (total, count, losses) in whole.items():
        sums, counts, own = zip(*(part[name] for part in parts if name in part))
        if not count or not sum(counts):
            continue
        together, apart = total / count, sum(sums) / sum(counts)
        gap, size = abs(together - apart), max(abs(together), abs(apart))
        if not gap > 1e-5 * (1 + size):
            continue
        if gap < 1e-3 + 0.05 * size:
            # Other shapes may round this far apart, in float16. With another first row the shapes
            # stay, so the other rows' losses must keep every bit.
            cuts.append([other if other != rows[0] else rows[1], *rows[1:]])
            results.append(compute(cuts[-1]))
            kept = collections.Counter(losses) & collections.Counter(results[-1][name][2])
            if kept.total() >= len(own[-1]):
                continue
        turns = random.Random(0).sample(list(range(len(cuts))) * _REPEATS, len(cuts) * _REPEATS)
        if not all(compute(cuts[at]) == results[at] for at in turns):
            return None
        return (
            f"The mean {name} of {len(rows)} rows is {together:.6g} when they are computed "
            f"together, and {apart:.6g} when they are cut in two"
        )
    return None
