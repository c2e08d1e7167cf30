"""Trying MXNet's tree reduction in a child process.

If no tree fits the links between the GPUs, MXNet throws and leaves the store unusable, and its
search for one can take exponential time.
"""

import subprocess
import sys
from collections.abc import Sequence

import mxnet as mx
import numpy as np

from gluon_mp.base.console import log
from gluon_mp.base.launched import own_python
from gluon_mp.comm.kvstores import create_store

SECONDS = 60.0


def tree_or_device(contexts: Sequence[mx.Context], seconds: float = SECONDS) -> str:
    try:
        child = subprocess.run(_command(contexts), capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        cause = f"it found no tree in {seconds:g} s"
    else:
        if child.returncode == 0:
            return "tree"
        cause = (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]
    log.warning(f"Tree reduction does not work on these devices ({cause}). Using device.")
    return "device"


def _command(contexts: Sequence[mx.Context]) -> list[str]:
    ids = [str(context.device_id) for context in contexts]
    return [*own_python(__name__), contexts[0].device_type, *ids]


def _reduce(device_type: str, *ids: str) -> None:
    contexts = [mx.Context(device_type, int(number)) for number in ids]
    if not np.array_equal(_sums("tree", contexts), _sums("device", contexts)):
        sys.exit("its sums are wrong")


def _sums(name: str, contexts: list[mx.Context]) -> np.ndarray:
    store = create_store(name, contexts)
    # Large arrays are sliced over several trees, and small ones are not.
    shapes = [(8,), (len(contexts) * 4, 2**22 // len(contexts))]
    store.init([0, 1], [mx.nd.zeros(shape, contexts[0]) for shape in shapes])
    sums = []
    for key, shape in enumerate(shapes):
        values = [mx.nd.full(shape, at + 1, context) for at, context in enumerate(contexts)]
        store.pushpull(key, values)
        sums += [value.asnumpy().ravel() for value in values]
    return np.concatenate(sums)


if __name__ == "__main__":
    _reduce(*sys.argv[1:])
