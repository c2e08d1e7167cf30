"""Time and memory for the data of pre-training: python benchmarks/pretraining_corpus.py [MB...]"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.encoders.source import read_definition
from gluon_mp.encoders.tokenizer import Tokenizer
from gluon_mp.tasks.pretraining.documents import Documents
from gluon_mp.tasks.pretraining.examples import ExampleForm, Examples, collate
from gluon_mp.tasks.pretraining.flags import Flags
from gluon_mp.tasks.pretraining.learning import Frequencies
from gluon_mp.tasks.pretraining.masking import Vocabulary
from gluon_mp.tasks.pretraining.stream import cached_stream
from gluon_mp.training.plan import Plan

from turns import megabytes

MODEL, BLOCK = "google/bert_uncased_L-2_H-128_A-2", 5_000_000


def generate(tokens):
    """A block of documents of some 10 lines of 25 words, which have Zipf's frequencies."""
    random = np.random.default_rng(0)
    words = np.array([t for t in tokens if t.isascii() and t.isalpha() and len(t) > 1], object)
    drawn = words[(len(words) ** random.random(BLOCK // 3)).astype(int) - 1]
    gaps = random.choice([" ", ".\n", ".\n\n"], len(drawn), p=[0.96, 0.036, 0.004])
    return "".join(drawn + gaps.astype(object))[:BLOCK]


def bert_tokenizer():
    return Tokenizer(read_definition(MODEL).tokenizer, Flags.data.max_len)


def work(path, objective):
    """What a worker does with its data, without the model."""
    reuse_freed_memory()
    vocabulary, recipe = (
        Vocabulary(bert_tokenizer()),
        ExampleForm(Flags.data.max_len, objective != "mlm"),
    )
    private = [megabytes("RssAnon")]

    def watch():
        while True:
            private.append(megabytes("RssAnon"))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    started = np.array([time.perf_counter(), time.process_time()])
    stream = cached_stream(Documents("--train", [Path(path)], "utf-8", None), vocabulary)
    train, _ = Examples.of(stream, vocabulary, recipe, "--train").split()
    Frequencies([train])
    plan = Plan(train.lengths, Flags.update, Flags.run)
    seconds, cpu_seconds = [time.perf_counter(), time.process_time()] - started
    for epoch in range(2):
        for rows in plan.batches(epoch)[:100]:
            collate([train.draw(row, 0, epoch) for row in rows.tolist()], recipe.pairs)
    print(f"{seconds:.1f} | {cpu_seconds:.1f} | {max(private) - private[0]:.0f} |")


def main(sizes):
    ids = bert_tokenizer().vocabulary()
    block = generate(sorted(ids, key=ids.get))  # WordPiece keeps no memo, so repeats cost as much.
    print("| Text | Worker | Seconds | CPU seconds | Peak private MB for data |")
    print("|---|---|---|---|---|")
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            with open(path := f"{folder}/text.txt", "w") as file:
                file.writelines([block] * (size * 10**6 // BLOCK))
            for does, objective in (("tokenises", "mlm"), ("finds the cache", "mlm+nsp")):
                print(f"| {size:,} MB | {does}, `{objective}` | ", end="", flush=True)
                environment = os.environ | {"GLUON_MP_CACHE": f"{folder}/cache"}
                command = [sys.executable, __file__, "work", path, objective]
                subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(*sys.argv[2:])
    else:
        main(map(int, sys.argv[1:] or (100, 1000)))
