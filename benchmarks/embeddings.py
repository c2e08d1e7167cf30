"""`finetune_embedder` and `encode` beside sentence-transformers, with one model, batch and rate.

DATA holds multi30k/raw/, squad2/dev-v2.0.json and glue/STS-B/.
"""

import argparse
import contextlib
import csv
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pretraining_quality import BERT_TINY

from turns import compete, serve

PEER = Path(__file__).with_name("with_sentence_transformers.py")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SETS = ["multi30k", "squad", "stsb"]
BATCH, MAX_LEN, MANY = 32, 256, 10_000
UPDATES_IN_A_TURN = {"multi30k": 2, "squad": 1, "stsb": 2}


def lines_of(data, part, language):
    packed = (data / f"multi30k/raw/{part}.{language}.gz").read_bytes()
    return gzip.decompress(packed).decode().splitlines()


def read_set(name, data):
    """Its rows to train on and to score. SQuAD's are split by article."""
    if name == "multi30k":
        return [
            list(zip(*(lines_of(data, part, x) for x in ("en", "de")))) for part in ("train", "val")
        ]
    if name == "squad":
        articles = json.loads((data / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
        return [
            [
                (question["question"], paragraph["context"])
                for article in part
                for paragraph in article["paragraphs"]
                for question in paragraph["qas"]
                if question["answers"]
            ]
            for part in (articles[:-7], articles[-7:])
        ]
    files = (data / f"glue/STS-B/{part}.tsv" for part in ("train", "dev"))
    return [
        [line.split("\t")[7:10] for line in f.read_text("utf-8").split("\n")[1:] if line]
        for f in files
    ]


def write_set(name, data, rows, folder):
    train, valid = read_set(name, data)
    header = ["sentence1", "sentence2", "score"] if name == "stsb" else ["query", "passage"]
    for part, some in {
        "train": random.Random(0).sample(train, min(rows, len(train))),
        "valid": valid,
    }.items():
        with (folder / f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *([cell.strip() for cell in row] for row in some)])


def recipe(folder, model, lr, seed):
    files = {part: str(folder / f"{part}.csv") for part in ("train", "valid")}
    flags = {"bert_model": model, "batch_size": BATCH, "max_len": MAX_LEN, "lr": lr, "epochs": 1}
    return files | flags | {"seed": seed}


def our_score(given, metric):
    """Of the last model. Fewer shards save a tiny model's time, and change only its rounding."""
    from gluon_mp.cli import main
    from gluon_mp.config.given import as_words

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        words = as_words(given | {"save_dir": folder, "shards": 2})
        main(["finetune_embedder", *words, "--reports"])
        events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "valid"][-1][metric]


def quality(flags):
    print("| Data | Metric | sentence-transformers | gluon_mp |\n|---|---|---|---|", flush=True)
    for name in flags.sets:
        metric = "spearman" if name == "stsb" else "ndcg@10"
        with tempfile.TemporaryDirectory() as folder:
            write_set(name, flags.data, flags.rows, Path(folder))
            recipes = [recipe(Path(folder), flags.model, flags.lr, n) for n in range(flags.seeds)]
            ours = [our_score(one, metric) for one in recipes]
            peer = [flags.peer_python, PEER, "quality", json.dumps(recipes)]
            theirs = json.loads(subprocess.run(peer, stdout=subprocess.PIPE, check=True).stdout)
        cells = (
            f"{statistics.mean(scores):.4f} ({', '.join(f'{x:.4f}' for x in scores)})"
            for scores in (theirs, ours)
        )
        print(f"| {name} | {metric} | {' | '.join(cells)} |", flush=True)


def speed(flags):
    print("| Work | sentence-transformers | gluon_mp | Ratio | Peak MB |\n|---|---|---|---|---|")
    for name in flags.work:
        with tempfile.TemporaryDirectory() as folder:
            if name in SETS:
                write_set(name, flags.data, 4096, Path(folder))
                request = [
                    "training",
                    recipe(Path(folder), flags.model, 2e-5, 0),
                    UPDATES_IN_A_TURN[name],
                ]
            else:
                texts = Path(folder, "texts.json")
                texts.write_text(json.dumps(lines_of(flags.data, "train", "en")[:MANY]))
                request = ["encoding", flags.model, str(texts), name == "encode_one"]
            programs = {"theirs": [flags.peer_python, PEER], "ours": [sys.executable, __file__]}
            commands = {k: ([*v, "serve", json.dumps(request)], {}) for k, v in programs.items()}
            theirs, ours = compete(commands, 1 if name == "encode_many" else flags.rounds).values()
        ratios = ours.ratios(theirs)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        peaks = f"{theirs.peak:,.0f} and {ours.peak:,.0f}"
        print(
            f"| {name} | {theirs.speed:.1f}/s | {ours.speed:.1f}/s | {ratio} | {peaks} |",
            flush=True,
        )


def memory(flags):
    print("| Flags | Peak MB |\n|---|---|")
    for sizes in ({}, {"accumulate": 32}, {"batch_size": 1024}):
        with tempfile.TemporaryDirectory() as folder:
            write_set("squad", flags.data, 1024, Path(folder))
            given = recipe(Path(folder), flags.model, 2e-5, 0) | sizes
            command = [sys.executable, __file__, "serve", json.dumps(["training", given, 1])]
            peak = compete({"ours": (command, {})}, 0)["ours"].peak
        words = " ".join(f"--{name} {n}" for name, n in ({"batch_size": BATCH} | sizes).items())
        print(f"| `{words}` | {peak:,.0f} |", flush=True)


def serve_encoding(encode, path, one_by_one):
    texts = json.loads(Path(path).read_text())

    def work(turn):
        if one_by_one:
            return sum(len(encode([text])) for text in texts[50 * turn :][:50])
        return len(encode(texts if turn else texts[:256]))  # The first turn only warms up.

    serve(work)


def encoding(model, path, one_by_one):
    import gluon_mp

    serve_encoding(gluon_mp.load(model).encode, path, one_by_one)


def training(given, updates):
    """The command's own loop, an update at a time."""
    from gluon_mp.base.console import Progress
    from gluon_mp.cluster.devices import reuse_freed_memory
    from gluon_mp.cluster.job import run_job
    from gluon_mp.config.given import from_mapping
    from gluon_mp.tasks.all import TRAINING
    from gluon_mp.training.config import resolve
    from gluon_mp.training.loop import Loop
    from gluon_mp.training.run_folder import RunFolder

    import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.

    command, path = TRAINING["finetune_embedder"], Path(given["train"]).with_name("run")
    given = given | {"save_dir": str(path), "log_interval": 10**6, "reports": []}
    config = resolve(command, from_mapping(command.name, command.schema, given))

    def contend(job):
        with RunFolder(command.name, path, job.workers, resume=False) as folder:
            loop, progress = Loop(config, job, folder), Progress(None, "updates")

            def work(turn):
                for _ in range(updates):
                    loop.update(False, progress)
                mx.nd.waitall()
                return updates * BATCH

            serve(work)

    reuse_freed_memory()
    run_job(config.flags.devices, [], contend, "float32")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer_python", default=sys.executable, help="It has peers.txt.")
    kinds = parser.add_subparsers(required=True)
    scores = kinds.add_parser("quality", help="One epoch from BERT-Tiny, and each seed's score.")
    scores.add_argument("sets", nargs="+", choices=SETS)
    for name, default in {"model": BERT_TINY, "rows": 4000, "seeds": 3, "lr": 2e-4}.items():
        scores.add_argument(f"--{name}", type=type(default), default=default)
    scores.set_defaults(run=quality)
    times = kinds.add_parser("speed", help="Pairs per second in training, and texts in encoding.")
    times.add_argument("work", nargs="+", choices=[*SETS, "encode_one", "encode_many"])
    times.add_argument("--model", default=MINILM)
    times.add_argument("--rounds", type=int, default=5)
    times.set_defaults(run=speed)
    peaks = kinds.add_parser("memory", help="Of one update on SQuAD, by the batch's size.")
    peaks.add_argument("--model", default=BERT_TINY)
    peaks.set_defaults(run=memory)
    flags = parser.parse_args()
    flags.run(flags)


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        kind, *arguments = json.loads(sys.argv[2])
        {"training": training, "encoding": encoding}[kind](*arguments)
    else:
        main()
