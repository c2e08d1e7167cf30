"""Trains with no flags on a few rows a class, beside logistic regression on the frozen model.

DATA holds banking77/, goemotions/, glue/CoLA/ and glue/STS-B/. The defaults were tuned on the first
three, with other draws of the rows. Flags that this script lacks go to `finetune_bert`.
"""

import argparse
import contextlib
import csv
import io
import itertools
import json
import random
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from pretraining_quality import BERT_TINY
from sklearn.linear_model import LogisticRegressionCV

from gluon_mp.cli import main as gluon_mp
from gluon_mp.encoders.source import open_stored

MODELS = {"MiniLM": "sentence-transformers/all-MiniLM-L6-v2", "BERT-Tiny": BERT_TINY}
EMOTIONS = ["0", "1", "2", "7", "15", "18", "25", "26"]
TEST_ROWS, MOST_WORDS = 400, 20  # To save time.


def cells(path):
    return [line.split("\t") for line in path.read_text("utf-8").split("\n") if line]


def intents(data, part):
    """Every eighth of Banking77's."""
    lines = (data / f"banking77/{part}.csv").read_text("utf-8").splitlines(True)
    rows = list(csv.reader(lines))[1:]
    kept = sorted({label for _, label in rows})[::8]
    return [(text, label) for text, label in rows if label in kept]


def emotions(data, part):
    rows = cells(data / f"goemotions/{part}.tsv")
    return [(text, f"emotion {label}") for text, label, _ in rows if label in EMOTIONS]


def grammar(data, part):
    rows = cells(data / f"glue/CoLA/{part.replace('test', 'dev')}.tsv")
    return [(row[3], row[1]) for row in rows]


def sources(data, part):
    """From which corpus a sentence of STS-B is."""
    rows = cells(data / f"glue/STS-B/{part.replace('test', 'dev')}.tsv")[1:]
    kept = ("MSRvid", "images", "MSRpar", "headlines")
    return [(row[7], row[2]) for row in rows if row[2] in kept]


SETS = {read.__name__: read for read in (intents, emotions, grammar, sources)}


def draw(rows, each, seed):
    """As many short rows of each class."""
    rows = sorted({row for row in rows if len(row[0].split()) <= MOST_WORDS})
    random.Random(seed).shuffle(rows)
    seen = Counter()
    return [row for row in rows if seen.update(row[1:]) or seen[row[1]] <= each]


def frozen_means(name):
    """A function from texts to the means of their tokens, with a length of 1."""
    import mxnet as mx

    from gluon_mp.encoders.tokenizer import Tokenizer
    from gluon_mp.interop.bert_config import architecture
    from gluon_mp.models.bert import Dropout, Encoder
    from gluon_mp.models.weights import place_weights
    from gluon_mp.ops.choice import choose_kernels

    _, (config, definition, settings), _, weights = open_stored(name)
    encoder = Encoder(choose_kernels("auto", mx.cpu()), architecture(config), Dropout())
    place_weights(encoder, {k.removeprefix("encoder."): v for k, v in weights.items()}, [mx.cpu()])
    tokenizer, known = Tokenizer(definition, 128, settings), {}

    def means(texts):
        new = sorted(set(texts) - known.keys())
        rows = sorted(zip(new, tokenizer.encode([[t] for t in new]).ids), key=lambda r: len(r[1]))
        for length, group in itertools.groupby(rows, lambda row: len(row[1])):
            some, ids = zip(*group)
            inputs = ids, np.zeros_like(ids), [length] * len(ids)
            found = encoder(*(mx.nd.array(part, dtype="int32") for part in inputs)).asnumpy()
            known.update(zip(some, found.mean(1)))
        found = np.array([known[text] for text in texts])
        return found / np.linalg.norm(found, axis=1, keepdims=True)

    return means


def baseline(means, train, test):
    model = LogisticRegressionCV(Cs=[1, 10, 100, 1000], scoring="neg_log_loss", max_iter=300)
    (texts, labels), (test_texts, test_labels) = zip(*train), zip(*test)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(means(texts), labels)
    return np.mean(model.predict(means(test_texts)) == test_labels)


def fine_tuned(name, train, test, seed, more):
    """The accuracy, the mean probability of the predicted class, and the CPU's seconds."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--bert_model", name, "--seed", seed, "--save_dir", f"{folder}/run", *more]
        for part, rows in (("train", train), ("test", test)):
            lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
            Path(folder, f"{part}.jsonl").write_text("".join(lines))
            flags += [f"--{part}", f"{folder}/{part}.jsonl"]
        started, log = time.process_time(), io.StringIO()
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            status = gluon_mp(["finetune_bert", "--reports", *map(str, flags)])
        if status:
            raise SystemExit(log.getvalue())
        header, *rows = cells(Path(folder, "run/test_predictions.tsv"))
    found = dict(zip(header, zip(*rows)))
    right = [predicted == label for predicted, (_, label) in zip(found["label"], test, strict=True)]
    return (
        np.mean(right),
        np.array(found["probability"], float).mean(),
        time.process_time() - started,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="Or any --bert_model.")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[5, 10, 30], help="Rows a class.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    flags, more = parser.parse_known_args()
    print("| Model | Set | Rows a class | Frozen | gluon_mp | Mean probability | By seed | CPU s |")
    print("|---" * 8 + "|")
    for model in flags.models:
        name = MODELS.get(model, model)
        means = frozen_means(name)
        for key, size in itertools.product(flags.sets, flags.sizes):
            rows, test = (SETS[key](flags.data, part) for part in ("train", "test"))
            test, results = draw(test, TEST_ROWS // len({label for _, label in test}), 0), []
            for seed in flags.seeds:
                train = draw(set(rows) - set(test), size, seed)
                results.append(
                    [baseline(means, train, test), *fine_tuned(name, train, test, seed, more)]
                )
            *scores, seconds = np.mean(results, axis=0)
            gains = ", ".join(f"{100 * (ours - theirs):+.1f}" for theirs, ours, *_ in results)
            line = [
                model,
                key,
                size,
                *(f"{100 * one:.1f}" for one in scores),
                gains,
                round(seconds),
            ]
            print("|", " | ".join(map(str, line)), "|", flush=True)


if __name__ == "__main__":
    main()
