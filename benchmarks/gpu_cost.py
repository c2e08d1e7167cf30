"""What an update asks of a GPU and of its host, beside GluonNLP's BERT. It needs no GPU.

All runs on the stand-in of tests/standin, where kernels do nothing, and memory, calls and the
host's work are real. So this says nothing about a GPU's speed.
"""

import argparse
import itertools
import os
import shlex
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from gluon_mp.commands.doctor.trial import Trial  # noqa: E402

from standin import machine  # noqa: E402

TYPES = ["float32", "float16"]


def show(work, dtype, line, environment):
    with tempfile.TemporaryDirectory() as folder:
        cost = machine.cost(line, environment, folder)
    # A pool holds on to all that it ever had. Without one, what is given back is the activations.
    memory = cost["peak"] - cost["held"] or cost["peak"]
    cells = [work, dtype, f"{memory / 1e9:.2f}", f"{cost['launches']:,.0f}", f"{cost['syncs']:.0f}"]
    print(f"| {' | '.join(cells)} | {1000 * cost['busiest']:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with multi30k/raw")
    pairs = shlex.quote(str(parser.parse_args().data.resolve() / "multi30k/raw"))
    standin = os.environ | machine.variables()
    # On two cores the same work takes up to half again as much CPU time, by whether they share a
    # cache, as the threads hand each other the GIL and MXNet's queue hundreds of times an update.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    print("| Work | Type | GB | Launches | Syncs | Host, ms |")
    print("|---" * 6 + "|")
    for dtype, stock in itertools.product(TYPES, (False, True)):
        trial = Trial("BERT-base", 32, 384, dtype, stock)
        show("GluonNLP's" if stock else trial.model, dtype, trial, trial.environment(standin))
    for model, dtype in itertools.product(("GNMT", "Transformer"), TYPES):
        line = f"train_{model.lower()} --train {pairs}/train --valid {pairs}/val --src_lang de"
        line += f" --tgt_lang en --dtype {dtype}"
        show(model, dtype, f"{line} --gpus 0", standin | machine.UNPOOLED)
        if (model, dtype) == ("GNMT", "float32"):
            show("GNMT on four cards", dtype, f"{line} --gpus 0,1,2,3", standin | machine.UNPOOLED)


if __name__ == "__main__":
    main()
