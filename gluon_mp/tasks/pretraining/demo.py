"""The built-in text: short documents about animals, whose words can be told from the others."""

import random
from pathlib import Path

from gluon_mp.data.cache import cached_folder, file_digest

_DOCUMENTS = 3000
# The animal, its home, its food, and how it moves.
_ANIMALS = [
    ("otter", "river", "fish", "swims"),
    ("owl", "barn", "mice", "flies"),
    ("rabbit", "meadow", "clover", "hops"),
    ("camel", "desert", "thorns", "walks"),
    ("squirrel", "forest", "nuts", "climbs"),
    ("crab", "bay", "worms", "crawls"),
    ("horse", "stable", "oats", "gallops"),
    ("whale", "ocean", "krill", "dives"),
]
_SENTENCES = [
    "The {animal} lives in the {home}.",
    "Every morning the {animal} eats {food}.",
    "A hungry {animal} {moves} far to find {food}.",
    "At night it {moves} back to the {home}.",
    "There are plenty of {food} near the {home}.",
    "Nobody {moves} as well as the {animal} does.",
]


def demo_file() -> Path:
    def build(folder: Path) -> None:
        draw = random.Random(0)
        documents = (_document(draw) for _ in range(_DOCUMENTS))
        (folder / "animals.txt").write_text("\n".join(documents))

    return cached_folder("demo", file_digest(Path(__file__)), build) / "animals.txt"


def _document(draw: random.Random) -> str:
    facts = dict(zip(("animal", "home", "food", "moves"), draw.choice(_ANIMALS)))
    sentences = draw.sample(_SENTENCES, draw.randint(3, len(_SENTENCES)))
    return "".join(f"{sentence.format(**facts)}\n" for sentence in sentences)
