"""Trains on whole data sets with no flags, and by the usual recipe, whose head starts at random.

DATA holds banking77/, goemotions/, glue/, squad2/, ud_partut/ and wnut17/.
"""

import argparse
import functools
import math
from pathlib import Path

from few_rows import MODELS, fine_tuned
from few_rows_sets import answers, banking77, cells, glue, tags


def cola(data, part):
    return [{"text": row[3], "label": f"c{row[1]}"} for row in glue(data, "CoLA", part)]


def mrpc(data, part):
    rows = glue(data, "MRPC", part)[1:]
    return [{"text": row[3], "text_pair": row[4], "label": f"c{row[0]}"} for row in rows]


def stsb(data, part):
    rows = glue(data, "STS-B", part)[1:]
    return [{"text": row[7], "text_pair": row[8], "label": float(row[9])} for row in rows]


def goemotions(data, part):
    rows = cells(data / f"goemotions/{part}.tsv")
    return [{"text": row[0], "label": [f"e{one}" for one in row[1].split(",")]} for row in rows]


def partut(data, part):
    blocks = (data / f"ud_partut/en_partut-ud-{part}.conllu").read_text("utf-8").split("\n\n")
    lines = ([line.split("\t") for line in block.split("\n")] for block in blocks)
    words = ([row for row in rows if row[0].isdigit()] for rows in lines)
    return [
        {"tokens": [w[1] for w in some], "tags": [w[3] for w in some]} for some in words if some
    ]


CLASSIFIER, TAGGER = "--lr 3e-5 --epochs 3", "--lr 5e-5 --epochs 4"
SETS = {  # The rows, a set of few_rows.py with the same command and score, and the usual recipe.
    "Banking77": (banking77, "intents", CLASSIFIER),
    "CoLA": (cola, "grammar", CLASSIFIER),
    "MRPC": (mrpc, "grammar", CLASSIFIER),
    "STS-B": (stsb, "scores", CLASSIFIER),
    "GoEmotions": (goemotions, "labels", CLASSIFIER),
    "WNUT": (functools.partial(tags, most_words=math.inf), "tags", TAGGER),
    "ParTUT": (partut, "tags", TAGGER),
    "SQuAD": (functools.partial(answers, most_words=math.inf), "answers", "--lr 5e-5 --epochs 3"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="BERT-Tiny", help="MiniLM, or any --bert_model.")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    flags = parser.parse_args()
    own = ["--bert_model", MODELS.get(flags.model, flags.model)]
    print("| Model | Set | Rows | The usual recipe | No flags | Mean probability |")
    print("|---" * 6 + "|")
    for name in flags.sets:
        read, kind, recipe = SETS[name]
        train, test = read(flags.data, "train"), read(flags.data, "test")
        usual = fine_tuned(kind, train, test, own + recipe.split())[0]
        fitted, probability, _ = fine_tuned(kind, train, test, own)
        scores = (f"{100 * one:.1f}".replace("nan", "") for one in (usual, fitted, probability))
        print("|", " | ".join([flags.model, name, f"{len(train):,}", *scores]), "|", flush=True)


if __name__ == "__main__":
    main()
