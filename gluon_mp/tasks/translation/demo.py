"""The built-in corpus: an invented language, and English, generated from one small grammar.

The invented language puts the verb last, adjectives after nouns, and postpositions after their
phrase. Its nouns and adjectives agree in class, number and case, and its verbs with the subject.
English needs its own articles, agreement and do-support.
"""

import random
from pathlib import Path

from gluon_mp.data.cache import cached_folder, file_digest
from gluon_mp.data.output import as_file

LANGUAGES = ("xx", "en")
SIZES = {"train": 8000, "valid": 200, "test": 200}


def _words(text: str) -> list[list[str]]:
    return [entry.split(":") for entry in text.split()]


# A noun's last vowel is its class.
_NOUNS = _words(
    "miru:cat:cats dovo:dog:dogs pelu:child:children tano:farmer:farmers sika:owl:owls "
    "brena:woman:women golo:wolf:wolves vima:artist:artists keru:mouse:mice zaba:goose:geese "
    "lumo:teacher:teachers nefu:otter:otters"
)
_PLACES = _words("hasa:river:rivers torno:tower:towers yelu:orchard:orchards posa:bridge:bridges")
_ADJECTIVES = _words("gran:big lil:small ved:old nuv:young quil:quiet zor:angry bel:kind ok:eager")
_VERBS = _words(
    "vis:see:sees:saw sek:follow:follows:followed trov:find:finds:found hor:hear:hears:heard "
    "port:carry:carries:carried aid:help:helps:helped kap:catch:catches:caught"
)
_POSTPOSITIONS = _words("ne:near bak:behind sub:under")


def demo_folder() -> Path:
    def build(folder: Path) -> None:
        for split, pairs in generate().items():
            for language, lines in zip(LANGUAGES, zip(*pairs)):
                (folder / f"{split}.{language}").write_bytes(as_file(lines))

    return cached_folder("demo", file_digest(Path(__file__)), build)


def generate() -> dict[str, list[tuple[str, str]]]:
    """No sentence is in two splits."""
    draw = random.Random(0)
    pairs: dict[str, str] = {}
    while len(pairs) < sum(SIZES.values()):
        source, target = _sentence(draw)
        pairs[source] = target
    rest = list(pairs.items())
    draw.shuffle(rest)
    return {split: [rest.pop() for _ in range(size)] for split, size in SIZES.items()}


def _sentence(draw: random.Random) -> tuple[str, str]:
    subject, their_subject, plural = _phrase(draw, _NOUNS, case="")
    thing, their_thing, _ = _phrase(draw, _NOUNS, case="m")
    stem, base, third, did = draw.choice(_VERBS)
    past, negated = draw.random() < 0.4, draw.random() < 0.25
    verb = stem + ("et" if past else "") + ("en" if plural else "e") + (" nai" if negated else "")
    if negated:
        their_verb = f"{'did' if past else 'do' if plural else 'does'} not {base}"
    else:
        their_verb = did if past else base if plural else third
    source, target = [subject, thing, verb], [their_subject, their_verb, their_thing]
    if draw.random() < 0.4:
        place, their_place, _ = _phrase(draw, _PLACES, case="l")
        postposition, preposition = draw.choice(_POSTPOSITIONS)
        source.insert(draw.randrange(2), f"{place} {postposition}")
        target.append(f"{preposition} {their_place}")
    return " ".join(source).capitalize() + ".", " ".join(target).capitalize() + "."


def _phrase(draw: random.Random, nouns: list[list[str]], case: str) -> tuple[str, str, bool]:
    noun, singular, several = draw.choice(nouns)
    plural, definite = draw.random() < 0.4, draw.random() < 0.6
    ending = ("i" if plural else "") + case
    source, target = [noun + ending], [several if plural else singular]
    if draw.random() < 0.5:
        adjective, theirs = draw.choice(_ADJECTIVES)
        source.append(adjective + noun[-1] + ending)
        target.insert(0, theirs)
    if definite:
        source.append("ta")
    indefinite = "some" if plural else "an" if target[0][0] in "aeiou" else "a"
    return " ".join(source), " ".join(["the" if definite else indefinite, *target]), plural
