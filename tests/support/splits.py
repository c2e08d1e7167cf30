"""The same texts as a file of any task, and a run on such files."""

import json
import random
from pathlib import Path

from support.commands import EXACT, merged
from support.corpora import WORDS


def write_rows(task, name, texts):
    """A file of that task, with a row for each text. Returns what --train takes."""
    if task in ("gnmt", "transformer"):
        content, end = "en\tvi\n" + "".join(f"{text}\t{text[::-1]}\n" for text in texts), "tsv"
    elif task == "bert":
        content, end = "text\tlabel\n" + "".join(f"{t}\t{len(t) % 2}\n" for t in texts), "tsv"
    elif task == "embedder":
        content, end = "query\tpassage\n" + "".join(f"{t}\tthe {t}\n" for t in texts), "tsv"
    elif task == "pretrain":
        content, end = "".join(f"{text}\n\n" for text in texts), "txt"
    else:
        records = (
            {"tokens": words, "tags": ["B-X", *["O"] * (len(words) - 1)]}
            if task == "tagger"
            else {"question": "red", "context": " ".join(words), "answers": [words[0]]}
            for words in map(str.split, texts)
        )
        content, end = "".join(json.dumps(record) + "\n" for record in records), "jsonl"
    Path(f"{name}.{end}").write_text(content)
    return f"{name}.{end}"


def texts(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.sample(WORDS, 5)) for _ in range(count)]


def train_on(run, task, files, flags="", status=0):
    words = merged(run.line(task, f"{EXACT} {flags}")).split()
    for flag in ("--train", "--valid"):
        del words[words.index(flag) : words.index(flag) + 2]
    return run(" ".join([*words, files]), status)
