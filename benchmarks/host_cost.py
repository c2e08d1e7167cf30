"""What an update costs the host on GPUs, against an earlier commit. It needs no GPU.

The commands run with their default flags on the stand-in of tests/standin, where kernels do nothing
and all the host's work is real. So this says nothing about a GPU's speed.
"""

import argparse
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from gluon_mp.base import cuda_build  # noqa: E402

from standin import machine  # noqa: E402

WARM_UP = 10  # Updates, in which graphs are built and pools fill.
PAIRS = (
    "--train {data}/multi30k/raw/train --valid {data}/multi30k/raw/val --src_lang de --tgt_lang en"
)
WORK = {
    "bert": "finetune_bert --task_name MRPC --data_dir {data}/glue/MRPC --bert_model {bert}",
    "gnmt": f"train_gnmt {PAIRS}",
    "transformer": f"train_transformer {PAIRS}",
}


def measure(source, line, updates):
    """Per update: milliseconds of the busiest Python thread and of all, and operator calls."""
    # The earlier commit reads its masks back from the card, and skips an update with no tokens.
    environment = os.environ | machine.variables() | {"STANDIN_VALUE": "1"}
    # Spelled out, because the earlier commit does not look for an install.
    install = Path(environment[cuda_build.FOLDER_VARIABLE])
    environment["PYTHONPATH"] = f"{source}:{install / cuda_build.BUILD}"
    environment["LD_LIBRARY_PATH"] += f":{install / cuda_build.LIBRARIES}/nvidia/cuda_nvrtc/lib"
    with tempfile.TemporaryDirectory() as folder:
        (found,) = machine.meter([line], environment, folder, WARM_UP + updates)
    if "usage: gluon-mp COMMAND" in found["err"]:
        return None
    if found["status"]:
        sys.exit(found["err"])
    first, last = found["updates"][WARM_UP - 1], found["updates"][-1]
    spent = [seconds - first["seconds"].get(name, 0) for name, seconds in last["seconds"].items()]
    totals = 1000 * max(spent), 1000 * sum(spent), last["calls"] - first["calls"]
    return [total / updates for total in totals]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with glue/MRPC and multi30k/raw")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--gpus", nargs="+", default=["0", "0,1,2,3"])
    parser.add_argument("--dtype", nargs="+", default=["float32", "float16"])
    parser.add_argument("--bert_model", default="google-bert/bert-base-uncased")
    parser.add_argument("--updates", type=int, default=20)
    parser.add_argument("--against", default="e7a09c8", help="a commit, or none")
    flags = parser.parse_args()
    paths = {"data": shlex.quote(str(flags.data.resolve())), "bert": shlex.quote(flags.bert_model)}

    print("| Work | GPUs | Type | Busiest thread | All | Calls | Earlier: thread, calls | Ratio |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as earlier:
        if flags.against != "none":
            tar = subprocess.check_output(["git", "archive", flags.against, "gluon_mp"], cwd=ROOT)
            subprocess.run(["tar", "x"], input=tar, cwd=earlier, check=True)
        for work, gpus, dtype in itertools.product(flags.work, flags.gpus, flags.dtype):
            line = f"{WORK[work].format(**paths)} --gpus {gpus} --dtype {dtype}"
            busiest, everyone, calls = measure(ROOT, line, flags.updates)
            before = flags.against != "none" and measure(earlier, line, flags.updates)
            cells = [work, gpus, dtype, f"{busiest:.1f} ms", f"{everyone:.1f} ms", f"{calls:,.0f}"]
            if before:
                cells += [f"{before[0]:.1f} ms, {before[2]:,.0f}", f"{before[0] / busiest:.1f}x"]
            print(f"| {' | '.join(cells + ['-'] * (8 - len(cells)))} |", flush=True)


if __name__ == "__main__":
    main()
