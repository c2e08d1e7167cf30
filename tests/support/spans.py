"""Small generated sets of tagged sentences, questions and searches, in the tiny model's words."""

import json
import random

_PLAIN = ["runs", "sleeps", "very", "the", "film", "not"]
_TAGS = {"red": "B-colour", "blue": "B-colour", "cat": "B-pet", "dog": "B-pet", "good": "I-pet"}


def tagged(count, seed, longest=6):
    """Pairs of a word and its tag. A pet may be followed by `good`, which is part of it."""
    draw, phrases = random.Random(seed), [*_PLAIN, "red", "blue", "cat", "dog good"]
    texts = (" ".join(draw.choices(phrases, k=draw.randint(1, longest))) for _ in range(count))
    return [[(word, _TAGS.get(word, "O")) for word in text.split()] for text in texts]


def as_conll(sentences):
    return "".join("".join(f"{word}\t{tag}\n" for word, tag in one) + "\n" for one in sentences)


def questions(count, seed, longest=8):
    """In the JSONL form. The answer is the context's pet, and every third context has none."""
    draw, records = random.Random(seed), []
    for number in range(count):
        before, after = (" ".join(draw.choices(_PLAIN, k=draw.randint(1, longest))) for _ in "ab")
        pets = [draw.choice(["cat", "Dog good"])] * (number % 3 < 2)
        answers = {"text": pets, "answer_start": [len(before) + 1] * len(pets)}
        context = " ".join([before, *pets, after])
        records.append(
            {"id": f"q{number}", "question": "a b", "context": context, "answers": answers}
        )
    return records


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_squad(records):
    def paragraph(record):
        pairs = zip(record["answers"]["text"], record["answers"]["answer_start"])
        answers = [{"text": text, "answer_start": start} for text, start in pairs]
        asked = {"id": record["id"], "question": record["question"], "answers": answers}
        return {"context": record["context"], "qas": [asked | {"is_impossible": not answers}]}

    article = {"title": "Pets", "paragraphs": list(map(paragraph, records))}
    return json.dumps({"version": "v2.0", "data": [article]})


def searches(count, seed):
    """A table of queries, each with a passage that repeats its words, and a hard negative."""
    draw, lines = random.Random(seed), ["query\tpassage\tnegative"]
    for _ in range(count):
        query, more, negative = (draw.choices(_PLAIN, k=draw.randint(2, 5)) for _ in range(3))
        lines.append("\t".join(map(" ".join, (query, more + query, negative))))
    return "\n".join(lines) + "\n"


def write_sets(folder):
    for seed, (split, count) in enumerate({"train": 27, "valid": 9}.items()):
        (folder / f"{split}.conll").write_text(as_conll(tagged(count, seed)))
        (folder / f"{split}.json").write_text(as_squad(questions(count, seed)))
        (folder / f"{split}.tsv").write_text(searches(count, seed))
    return folder
