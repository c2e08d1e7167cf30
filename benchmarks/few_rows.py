"""Trains with no flags on a few rows, beside a linear model of the frozen encoder's features.

DATA holds banking77/, goemotions/, glue/, squad2/ and wnut17/. No default was tuned on the set
`sources`. Flags that this script lacks go to the training command.
"""

import argparse
import contextlib
import io
import itertools
import json
import tempfile
import time
from pathlib import Path

import frozen_baseline
import numpy as np
from few_rows_sets import CLASSES, SETS, cells, draw
from pretraining_quality import BERT_TINY

from gluon_mp.cli import main as gluon_mp

MODELS = {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2", "BERT-Tiny": BERT_TINY}
TEST_ROWS = 400
KINDS = {  # The command, its metric and the baseline.
    "labels": ("finetune_bert", "micro_f1", frozen_baseline.labels),
    "scores": ("finetune_bert", "pearson", frozen_baseline.scores),
    "tags": ("finetune_tagger", "f1", frozen_baseline.tags),
    "answers": ("finetune_squad", "f1", frozen_baseline.answers),
} | dict.fromkeys(CLASSES, ("finetune_bert", "accuracy", frozen_baseline.classes))


def split(data, name, size, seed):
    """The training rows, which depend on the seed, and the test rows, which do not."""
    rows, test = (SETS[name](data, part) for part in ("train", "test"))
    classes = len({row["label"] for row in test}) if name in CLASSES else 10
    test = draw(name, test, TEST_ROWS // classes, 0)
    tested = {row["text"] for row in test if "text" in row}
    return draw(name, [row for row in rows if row.get("text") not in tested], size, seed), test


def fine_tuned(name, train, test, flags):
    """The test's score, the mean probability of the predicted class, and the CPU's seconds."""
    command, metric, _ = KINDS[name]
    with tempfile.TemporaryDirectory() as folder:
        run, words = Path(folder, "run"), [command, "--reports", *flags]
        for part, rows in (("train", train), ("test", test)):
            Path(folder, f"{part}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            words += [f"--{part}", f"{folder}/{part}.jsonl"]
        started, log = time.process_time(), io.StringIO()
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            if gluon_mp([*words, "--save_dir", str(run)]):
                raise SystemExit(log.getvalue())
        seconds, probability = time.process_time() - started, np.nan
        if name in CLASSES:
            header, *rows = cells(run / "test_predictions.tsv")
            probability = np.mean([float(row[header.index("probability")]) for row in rows])
        events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        [tested] = (event for event in events if event["event"] == "test")
    return tested[metric], probability, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="Or any --bert_model.")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[5, 10, 30], help="Rows a class, or tens of rows."
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    flags, more = parser.parse_known_args()
    print("| Model | Set | Rows | Frozen | gluon_mp | Mean probability | Gain by seed | CPU s |")
    print("|---" * 8 + "|")
    for model in flags.models:
        frozen = frozen_baseline.Frozen(MODELS.get(model, model))
        for name, size in itertools.product(flags.sets, flags.sizes):
            results = []
            for seed in flags.seeds:
                train, test = split(flags.data, name, size, seed)
                own = ["--bert_model", MODELS.get(model, model), "--seed", str(seed), *more]
                results.append(
                    [KINDS[name][2](frozen, train, test), *fine_tuned(name, train, test, own)]
                )
            *means, seconds = np.mean(results, axis=0)
            scores = [f"{100 * mean:.1f}".replace("nan", "") for mean in means]
            gains = ", ".join(f"{100 * (ours - theirs):+.1f}" for theirs, ours, *_ in results)
            line = [model, name, len(train), *scores, gains, round(seconds)]
            print("|", " | ".join(map(str, line)), "|", flush=True)


if __name__ == "__main__":
    main()
