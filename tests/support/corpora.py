"""Small generated data sets."""

import random
import re

WORDS = ["red", "blue", "cat", "dog", "runs", "sleeps", "good", "bad", "very", "the", "film", "not"]


def pairs(count, seed):
    """The target is the source, reversed and in capitals."""
    draw = random.Random(seed)
    sentences = [draw.choices(WORDS, k=draw.randint(1, 7)) for _ in range(count)]
    return [(" ".join(words), " ".join(reversed(words)).upper()) for words in sentences]


def write_pairs(prefix, rows, languages=("en", "vi")):
    for language, lines in zip(languages, zip(*rows)):
        prefix.with_name(f"{prefix.name}.{language}").write_text("".join(f"{s}\n" for s in lines))
    return prefix


def documents(count, seed):
    """Of one or two lines, and from 2 to 12 words."""
    draw = random.Random(seed)
    return [
        [" ".join(draw.choices(WORDS, k=draw.randint(2, 6))) for _ in range(draw.randint(1, 2))]
        for _ in range(count)
    ]


def as_text(documents):
    return "\n\n".join("\n".join(lines) for lines in documents) + "\n"


def write_parallel(folder):
    """35 rows, so that batches of 8 or 16 end with one of three."""
    for seed, (split, count) in enumerate({"train": 35, "valid": 7, "test": 5}.items()):
        write_pairs(folder / split, pairs(count, seed))
        (folder / f"{split}.txt").write_text(as_text(documents(count, seed)))
    return folder


def labelled(count, seed):
    texts = [re.sub("good|bad", "film", source) for source, _ in pairs(count, seed)]
    return [(f"{text} {mood}", mood) for text, mood in zip(texts, ["good", "bad"] * count)]


def write_reviews(folder):
    for seed, (split, count) in enumerate({"train": 35, "valid": 9, "test": 5}.items()):
        rows = [("text", "label"), *labelled(count, seed)]
        (folder / f"{split}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows))
    return folder
