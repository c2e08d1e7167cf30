"""The data sets of `few_rows.py`, as rows that `gluon_mp.train` takes. Short texts save time."""

import csv
import json
import random
from collections import Counter

EMOTIONS = ["0", "1", "2", "7", "15", "18", "25", "26"]
MOST_WORDS, MOST_CONTEXT_WORDS = 20, 85


def cells(path):
    return [line.split("\t") for line in path.read_text("utf-8").split("\n") if line]


def glue(data, task, part):
    return cells(data / f"glue/{task}/{part.replace('test', 'dev')}.tsv")


def short(rows):
    """Those with few words, and each text once."""
    by_text = {row["text"]: row for row in rows if len(row["text"].split()) <= MOST_WORDS}
    return list(by_text.values())


def banking77(data, part):
    lines = (data / f"banking77/{part}.csv").read_text("utf-8").splitlines(True)
    return [{"text": text, "label": label} for text, label in list(csv.reader(lines))[1:]]


def intents(data, part):
    """Every eighth of Banking77's."""
    rows = banking77(data, part)
    kept = sorted({row["label"] for row in rows})[::8]
    return short(row for row in rows if row["label"] in kept)


def emotions(data, part):
    rows = cells(data / f"goemotions/{part}.tsv")
    return short({"text": row[0], "label": f"e{row[1]}"} for row in rows if row[1] in EMOTIONS)


def grammar(data, part):
    names = {"0": "wrong", "1": "right"}
    return short({"text": row[3], "label": names[row[1]]} for row in glue(data, "CoLA", part))


def sources(data, part):
    """From which corpus a sentence of STS-B is."""
    rows, kept = glue(data, "STS-B", part)[1:], ("MSRvid", "images", "MSRpar", "headlines")
    return short({"text": row[7], "label": row[2]} for row in rows if row[2] in kept)


def labels(data, part):
    """Any number of eight emotions, and at least one."""
    rows = (
        {"text": text, "label": [f"e{one}" for one in ids.split(",") if one in EMOTIONS]}
        for text, ids, _ in cells(data / f"goemotions/{part}.tsv")
    )
    return short(row for row in rows if row["label"])


def scores(data, part):
    rows = glue(data, "STS-B", part)[1:]
    return short({"text": row[7], "text_pair": row[8], "label": float(row[9])} for row in rows)


def tags(data, part, most_words=MOST_WORDS):
    name = {"train": "wnut17train.conll", "test": "emerging.dev.conll"}[part]
    rows = [{"tokens": [], "tags": []}]
    for line in (data / "wnut17" / name).read_text("utf-8").split("\n"):
        if len(both := line.split()) == 2:
            rows[-1]["tokens"].append(both[0])
            rows[-1]["tags"].append(both[1])
        else:
            rows.append({"tokens": [], "tags": []})
    return [row for row in rows if 0 < len(row["tags"]) <= most_words]


def answers(data, part, most_words=MOST_CONTEXT_WORDS):
    """SQuAD's answerable questions. Every third article is for the test."""
    articles = json.loads((data / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
    return [
        {"question": asked["question"], "context": one["context"], "answers": asked["answers"]}
        for number, article in enumerate(articles)
        for one in article["paragraphs"]
        for asked in one["qas"]
        if (number % 3 == 0) == (part == "test") and asked["answers"]
        if len(one["context"].split()) <= most_words
    ]


CLASSES = {read.__name__: read for read in (intents, emotions, grammar, sources)}
SETS = CLASSES | {read.__name__: read for read in (labels, scores, tags, answers)}


def draw(name, rows, each, seed):
    """As many rows of each class, or else ten times as many in all."""
    rows, seen = random.Random(seed).sample(rows, len(rows)), Counter()
    if name not in CLASSES:
        return rows[: 10 * each]
    return [row for row in rows if seen.update([row["label"]]) or seen[row["label"]] <= each]
