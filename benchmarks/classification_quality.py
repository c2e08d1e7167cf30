"""Fine-tunes BERT-Tiny here and in Transformers by one recipe, and scores each seed's last model.

DATA holds banking77/ and glue/STS-B/. Flags that this script lacks go to `finetune_bert`.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pretraining_quality import BERT_TINY, gluon_mp

BATCH, EPOCHS, MAX_LEN = 32, 3, 128
RATES = {"Banking77": 1e-3, "STS-B": 3e-4}
SIDES = ["Transformers", "gluon_mp"]


def with_gluon_mp(task, data, start, seeds, more):
    if task == "STS-B":
        flags, metric = ["--task_name", task, "--data_dir", data / "glue"], "pearson"
    else:
        flags = ["--train", data / "banking77/train.csv", "--valid", data / "banking77/test.csv"]
        metric = "accuracy"
    flags += ["--bert_model", start, "--optimizer", "adamw", "--lr", RATES[task]]
    flags += ["--epochs", EPOCHS, *more]  # With a whole recipe, the head starts at random.
    flags += ["--valid_interval", 1000000, "--reports"]  # Only the last model is scored.
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            gluon_mp("finetune_bert", *flags, "--seed", seed, "--save_dir", folder)
            events = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        yield [event for event in events if event["event"] == "valid"][-1][metric]


def read(task, data):
    """The training rows and the scored ones, as (texts, label), and the model's outputs."""
    if task == "STS-B":
        files = (data / f"glue/STS-B/{name}.tsv" for name in ("train", "dev"))
        tables = [[line.split("\t") for line in f.read_text("utf-8").split("\n")] for f in files]
        return [[(row[7:9], float(row[9])) for row in rows[1:] if row[0]] for rows in tables], 1
    files = (data / f"banking77/{name}.csv" for name in ("train", "test"))
    tables = [list(csv.reader(f.read_text("utf-8").splitlines(True)))[1:] for f in files]
    names = sorted({name for _, name in tables[0]})
    return [[([text], names.index(name)) for text, name in rows] for rows in tables], len(names)


def save_start(task, data, start):
    """BERT-Tiny without the tokens that the data lacks. They cost time, and change no score."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT_TINY)
    rows = [tokenizer(*texts).input_ids for part in read(task, data)[0] for texts, _ in part]
    used = sorted(set(tokenizer.all_special_ids).union(*rows))
    model = transformers.BertModel.from_pretrained(BERT_TINY)
    table = model.get_input_embeddings().weight.data[used]
    model.resize_token_embeddings(len(used)).weight.data = table
    model.save_pretrained(start)
    tokens = tokenizer.convert_ids_to_tokens(used)
    (start / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), "utf-8")
    (start / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))


def with_transformers(task, data, start, seeds):
    """Random batches and Adam's epsilon as in its Trainer."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(start, model_max_length=MAX_LEN)
    parts, outputs = read(task, data)
    train, valid = (
        [{**tokenizer(*texts, truncation=True), "labels": label} for texts, label in rows]
        for rows in parts
    )

    def pieces(rows, size):
        """The same sums, with less padding."""
        rows = sorted(rows, key=lambda row: len(row["input_ids"]))
        for at in range(0, len(rows), size):
            yield {k: torch.tensor(v) for k, v in tokenizer.pad(rows[at : at + size]).items()}

    for seed in seeds:
        transformers.set_seed(seed)
        model = transformers.BertForSequenceClassification.from_pretrained(
            start, num_labels=outputs
        ).train()
        groups = [
            {"params": [p for p in model.parameters() if p.ndim == axes], "weight_decay": decay}
            for axes, decay in ((1, 0.0), (2, 0.01))
        ]
        optimizer = torch.optim.AdamW(groups, RATES[task], fused=True)
        loader = torch.utils.data.DataLoader(train, BATCH, shuffle=True, collate_fn=list)
        updates = EPOCHS * len(loader)
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, updates // 10, updates)
        for rows in (rows for _ in range(EPOCHS) for rows in loader):
            for piece in pieces(rows, 26):
                (model(**piece).loss * len(piece["labels"]) / len(rows)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval().requires_grad_(False)
        scored = [(model(**piece).logits, piece["labels"]) for piece in pieces(valid, 64)]
        logits, labels = map(torch.cat, zip(*scored))
        if outputs == 1:
            yield statistics.correlation(logits[:, 0].tolist(), labels.tolist())
        else:
            yield statistics.fmean((logits.argmax(1) == labels).tolist())


def show(task, side, seeds, scores):
    found = []
    for seed, score in zip(seeds, scores):
        found.append(100 * score)
        print(f"{task}, {side}, seed {seed}: {found[-1]:.2f}", flush=True)
    mean, error = statistics.mean(found), statistics.stdev(found) / len(found) ** 0.5
    print(f"{task}, {side}: mean {mean:.2f}, standard error {error:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", required=True, help="The Python that has Transformers.")
    parser.add_argument("--tasks", nargs="+", choices=RATES, default=list(RATES))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(2, 12))
    flags, more = parser.parse_known_args()
    if len(flags.seeds) < 2:
        parser.error("A standard error needs two seeds or more.")
    for task in flags.tasks:
        with tempfile.TemporaryDirectory() as start:
            peer = [flags.peers, __file__, "peer", task, flags.data, start]
            seeds = flags.seeds if "Transformers" in flags.sides else []
            subprocess.run([*peer, *map(str, seeds)], check=True)
            if "gluon_mp" in flags.sides:
                scores = with_gluon_mp(task, flags.data, start, flags.seeds, more)
                show(task, "gluon_mp", flags.seeds, scores)


def as_peer(task, data, start, *seeds):
    save_start(task, Path(data), Path(start))
    if seeds:
        scores = with_transformers(task, Path(data), start, map(int, seeds))
        show(task, "Transformers", seeds, scores)


if __name__ == "__main__":
    as_peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else main()
