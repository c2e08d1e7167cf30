"""Sentences for the demonstration, from model-written templates and invented names."""

import random

from gluon_mp.tasks.tagging.entities import OUTSIDE
from gluon_mp.tasks.tagging.sentences import Sentence, Sentences

_TEMPLATES = [
    "PER moved to LOC last spring .",
    "ORG has opened an office in LOC .",
    "Yesterday PER was hired by ORG .",
    "The train from LOC to LOC was late again .",
    "PER met PER at a cafe near the station .",
    "Shares of ORG fell on Monday .",
    "In LOC , PER spoke about the future of ORG .",
    "We sent the invoice to ORG , and PER paid it .",
    "Nobody in LOC had heard of PER .",
    "It rained all week , so the match was put off .",
]
# The parts of each kind of name.
_NAMES = {
    "PER": [
        "Anna,Omar,Mei,Carlos,Priya,Tom,Ingrid,Kofi,Sofia,Hiro,Laura,Ivan",
        "Berg,Haddad,Chen,Ruiz,Nair,Walsh,Olsen,Mensah,Rossi,Sato,Klein,Petrov",
    ],
    "ORG": [
        "Northwind,Bluefield,Redwood,Apex,Silverline,Harbor,Orion,Maple,Vertex,Summit,Delta,Nova",
        "Foods,Bank,Motors,Airlines,Systems,Energy,Labs,Insurance,Steel,Media,Logistics,Group",
    ],
    "LOC": ["Paris,Lagos,New York,Osaka,Lima,Cape Town,Oslo,Hanoi,Cairo,Madrid,San Diego,Nairobi"],
}


def demonstration() -> tuple[Sentences, Sentences]:
    return _draw("training", 320), _draw("validation", 40)


def _draw(part: str, count: int) -> Sentences:
    draw, rows = random.Random(part), []
    for number in range(count):
        row = Sentence([], [], number + 1)
        for slot in _TEMPLATES[number % len(_TEMPLATES)].split():
            parts = [draw.choice(each.split(",")) for each in _NAMES.get(slot, ())]
            words = " ".join(parts).split()
            row.words.extend(words or [slot])
            row.tags.extend(
                [f"B-{slot}", *[f"I-{slot}"] * (len(words) - 1)] if words else [OUTSIDE]
            )
        rows.append(row)
    return Sentences(f"The demonstration's {part} set", "built in", rows)
