"""F1 by exact characters on untokenised sentences, of gluon_mp or of Transformers' pipeline.

    python benchmarks/raw_entities.py gluon_mp emerging.test.annotated
    $GLUON_MP_PEER_PYTHON benchmarks/raw_entities.py transformers emerging.test.annotated

The file is WNUT 2017's. The spaces before its punctuation are taken out.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

MODEL = "dslim/bert-base-NER"
TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}  # Else MISC.


def untokenised(path):
    texts, true = [], []
    for block in re.split(r"\n\s*\n", path.read_text("utf-8").strip()):
        text = ""
        for word, tag in (line.split("\t") for line in block.split("\n")):
            text += " " * bool(text and not re.fullmatch(r"[.,;:!?%)\]'’…]+", word)) + word
            if tag != "O":
                start = true.pop()[1] if tag[0] == "I" else len(text) - len(word)
                true.append((len(texts), start, len(text), TYPES.get(tag[2:], "MISC")))
        texts.append(text)
    return texts, set(true)


def with_gluon_mp(texts):
    import gluon_mp

    for row, tagged in enumerate(gluon_mp.load(MODEL).predict(texts)):
        for one in tagged.entities:
            yield "gluon_mp", (row, one.char_start, one.char_end, one.label)


def with_transformers(texts):
    from transformers import pipeline
    from transformers.pipelines import AggregationStrategy

    ner = pipeline("token-classification", MODEL)
    for row, text in enumerate(texts):
        outputs = list(map(ner.forward, ner.preprocess(text, is_split_into_words=False)))
        for strategy in ("simple", "first", "average", "max"):
            for one in ner.postprocess(outputs, AggregationStrategy(strategy)):
                yield strategy, (row, one["start"], one["end"], one["entity_group"])


if __name__ == "__main__":
    texts, true = untokenised(Path(sys.argv[2]))
    found = defaultdict(set)
    for name, entity in (with_gluon_mp if sys.argv[1] == "gluon_mp" else with_transformers)(texts):
        found[name].add(entity)
    for name, own in found.items():
        right = len(own & true)
        f1 = 2 * right / (len(own) + len(true))
        print(f"{name}: F1 {f1:.4f} ({right} right, {len(own)} found, {len(true)} true)")
