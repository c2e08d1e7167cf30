"""What a corpus is like, from one pass before training: its faults, its characters, its form."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gluon_mp.data.cache import cached_folder
from gluon_mp.data.corpus import chunks
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.translation.parallel import Pair, ParallelText
from gluon_mp.tasks.translation.text_form import TextForm

_VERSION = 2  # Of what is cached.
_SAMPLE = 1000  # Pairs, at least.
_FAR, _SLACK = 3, 10  # One side is that many times as long as usual, with some characters to spare.


class Survey(NamedTuple):
    report: list[str]
    characters: list[str]  # Of each side.
    form: TextForm


def survey(text: ParallelText) -> Survey:
    def build(folder: Path) -> None:
        found = json.dumps(_survey(text), default=dataclasses.asdict)
        (folder / "survey.json").write_text(found)

    folder = cached_folder("surveys", [text.digest, text.languages, _VERSION], build)
    report, characters, form = json.loads((folder / "survey.json").read_text())
    return Survey([f"{text}: {report[0]}", *report[1:]], characters, TextForm(**form))


def _survey(text: ParallelText) -> Survey:
    characters: list[set[str]] = [set(), set()]
    sample: list[Pair] = []
    rows, stride = [np.zeros((0, 4), np.int64)], 1
    for pairs in chunks(text):
        for seen, side in zip(characters, zip(*pairs)):
            seen.update("".join(side))
        rows.append(np.array([(len(s), len(t), hash((s, t)), s == t) for s, t in pairs]))
        sample += pairs[::stride]
        if len(sample) > 2 * _SAMPLE:
            sample, stride = sample[::2], 2 * stride
    source, target, hashes, equal = np.concatenate(rows).T
    filled, repeated = (source > 0) & (target > 0), np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    # Against the corpus's own ratio, as Chinese takes a third of the characters of English.
    ratios = np.log((source + _SLACK) / (target + _SLACK))
    usual = np.median(ratios[filled]) if filled.any() else 0
    faults: dict[str, Any] = {
        "with an empty side": ~filled,
        "repeated": repeated,
        "equal on both sides": equal,
        "far apart in length": filled & (abs(ratios - usual) > np.log(_FAR)),
    }
    firsts = {name: int(found.argmax()) for name, found in faults.items() if found.any()}
    read = zip(range(max(firsts.values(), default=-1) + 1), text)
    shown = {number: pair for number, pair in read if number in firsts.values()}
    none = ", and none is empty, repeated, equal or lopsided"
    report = [f"{len(hashes):,} pairs{', of which' if firsts else none}"] + [
        f"  {np.count_nonzero(faults[name]):,} {name}, such as: "
        + " | ".join(excerpt(side, 40) for side in shown[number])
        for name, number in firsts.items()
    ]
    form = TextForm.of(sample, text.languages[0])
    return Survey(report, ["".join(sorted(side)) for side in characters], form)
