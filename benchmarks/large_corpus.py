"""Time and memory for the data of a generated corpus: python benchmarks/large_corpus.py [PAIRS]"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.comm.workers import Workers
from gluon_mp.config.given import parse
from gluon_mp.tasks.translation.data import prepare
from gluon_mp.tasks.translation.gnmt import Flags
from gluon_mp.training.plan import Plan
from gluon_mp.training.run_folder import RunFolder

from turns import megabytes


def generate(prefix, pairs):
    """Sentences of about 25 words, drawn from 50,000 with Zipf's frequencies."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = [
        "".join(random.choice(letters, 2 + int(np.log(rank)) // 2)) for rank in range(1, 50_001)
    ]
    for language in ("en", "vi"):
        with open(f"{prefix}.{language}", "w") as file:
            for start in range(0, pairs, 10_000):
                ends = random.integers(5, 46, min(10_000, pairs - start)).cumsum().tolist()
                ranks = (len(words) ** random.random(ends[-1])).astype(int) - 1
                drawn = [words[rank] for rank in ranks.tolist()]
                file.writelines(" ".join(drawn[a:b]) + "\n" for a, b in zip([0, *ends], ends))


def work():
    """What a worker does with its data, without the model."""
    reuse_freed_memory()
    flags = parse("train_gnmt", ["--train", "train", "--valid", "valid"], Flags)
    before, started = megabytes("RssAnon"), time.process_time()
    with RunFolder("train_gnmt", flags.run.save_dir, Workers(), resume=False) as folder:
        train = prepare(flags, Workers(), folder).train
    peak = megabytes("VmHWM")  # Later it would count the mapped ids, which workers share.
    lengths = np.column_stack([train.first.lengths, train.second.lengths])
    plan = Plan(lengths, flags.update, flags.run)
    for epoch in range(2):
        for rows in plan.batches(epoch)[:2000]:
            train.first.padded(rows)
            train.second.padded(rows)
    seconds, private = time.process_time() - started, megabytes("RssAnon") - before
    print(f"{seconds:.0f} | {peak:.0f} | {private:.0f} |")


def main(pairs):
    print("| Pairs | Worker | CPU seconds | Peak MB, preparing | Private MB for data |")
    print("|---|---|---|---|---|")
    for size in (pairs // 10, pairs):
        with tempfile.TemporaryDirectory() as folder:
            generate(f"{folder}/train", size)
            generate(f"{folder}/valid", 10)
            for worker in ("prepares", "finds the cache"):
                print(f"| {size:,} | {worker} | ", end="", flush=True)
                environment = os.environ | {"GLUON_MP_CACHE": f"{folder}/cache"}
                command = [sys.executable, Path(__file__).resolve(), "work"]
                subprocess.run(command, cwd=folder, env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["work"]:
        work()
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 4_500_000)
