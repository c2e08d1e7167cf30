"""Trying MXNet's tree reduction in a child process.

If no tree fits the links between the GPUs, MXNet throws and leaves the store unusable, and its
search for one can take exponential time.
"""

import subprocess
import sys
from collections.abc import Sequence

import mxnet as mx

from gluon_mp.base.console import log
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
    return [sys.executable, "-m", __name__, contexts[0].device_type, *ids]


def _reduce(device_type: str, *ids: str) -> None:
    contexts = [mx.Context(device_type, int(number)) for number in ids]
    store = create_store("tree", contexts)
    # Large arrays are sliced over several trees, and small ones are not.
    shapes = [(8,), (len(contexts) * 4, 2**22 // len(contexts))]
    store.init([0, 1], [mx.nd.zeros(shape, contexts[0]) for shape in shapes])
    for key, shape in enumerate(shapes):
        values = [mx.nd.ones(shape, context) for context in contexts]
        store.pushpull(key, values)
        if any((value.asnumpy() != len(contexts)).any() for value in values):
            sys.exit("its sums are wrong")


if __name__ == "__main__":
    _reduce(*sys.argv[1:])
