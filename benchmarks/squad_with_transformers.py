"""Transformers' scores on SQuAD 2.0, to set beside `finetune_squad`'s. Run it with the peers.

It splits a file by article into FOLDER/train.json and FOLDER/valid.json, which ours reads too.
"""

import argparse
import json
import re
import string
from collections import Counter
from pathlib import Path

import torch
import transformers

MODEL = "google/bert_uncased_L-2_H-128_A-2"
BATCH, MAX_LEN, OVERLAP, LONGEST_ANSWER = 32, 384, 128, 30


def words(text):
    bare = "".join(c for c in text.lower() if c not in string.punctuation)
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def exact(true, found):
    return words(true) == words(found)


def f1(true, found):
    true, found = Counter(words(true)), Counter(words(found))
    return 2 * (true & found).total() / (true + found).total() if true or found else 1


def questions_of(articles):
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return [one | {"context": part["context"]} for part in paragraphs for one in part["qas"]]


def windows_of(tokenizer, questions):
    found = tokenizer(
        [one["question"].strip() for one in questions],
        [one["context"] for one in questions],
        truncation="only_second",
        max_length=MAX_LEN,
        stride=OVERLAP,
        return_overflowing_tokens=True,
    )
    windows = []
    for number, row in zip(found["overflow_to_sample_mapping"], found.encodings):
        start = end = None
        for answer in questions[number]["answers"][:1]:
            first = answer["answer_start"]
            start, end = (
                row.char_to_token(at, 1) for at in (first, first + len(answer["text"]) - 1)
            )
        inputs = {"input_ids": row.ids, "token_type_ids": row.type_ids}
        inputs["start_positions"], inputs["end_positions"] = (
            (start, end) if start and end else (0, 0)
        )
        windows.append((number, row, inputs))
    return windows


def train(model, tokenizer, windows, epochs):
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": rate}
        for decays, rate in ((True, 0.01), (False, 0.0))
    ]
    optimizer, updates = torch.optim.AdamW(groups, lr=5e-4), epochs * -(-len(windows) // BATCH)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, updates // 10, updates)
    model.train()
    for _ in range(epochs):
        for batch in torch.randperm(len(windows)).split(BATCH):
            rows = sorted((windows[at][2] for at in batch), key=lambda row: len(row["input_ids"]))
            for at in range(0, len(rows), 8):  # The same update, with less padding.
                piece = rows[at : at + 8]
                loss = model(**tokenizer.pad(piece, return_tensors="pt")).loss
                (loss * len(piece) / len(rows)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


@torch.no_grad()
def score(model, tokenizer, questions):
    model.eval()
    best, null, losses = {}, {}, []
    for number, row, inputs in windows_of(tokenizer, questions):
        output = model(**tokenizer.pad([inputs], return_tensors="pt"))
        losses.append(output.loss.item())
        sums = output.start_logits.T + output.end_logits
        null[number] = min(null.get(number, torch.inf), sums[0, 0].item())
        inside = torch.tensor([text == 1 for text in row.sequence_ids])
        allowed = (inside[:, None] & inside).triu().tril(LONGEST_ANSWER - 1)
        start, end = divmod(sums.masked_fill(~allowed, -torch.inf).argmax().item(), len(sums))
        text = questions[number]["context"][row.offsets[start][0] : row.offsets[end][1]]
        best[number] = max(best.get(number, (-torch.inf, "")), (sums[start, end].item(), text))

    def mean(measure, answers):
        true = [[one["text"] for one in questions[at]["answers"]] or [""] for at in answers]
        found = [max(measure(t, text) for t in ts) for ts, text in zip(true, answers.values())]
        return sum(found) / len(found)

    given = {at: text * (value >= null[at]) for at, (value, text) in best.items()}
    forced = {at: text for at, (_, text) in best.items() if questions[at]["answers"]}
    return {
        "f1": mean(f1, given),
        "exact_match": mean(exact, given),
        "loss": sum(losses) / len(losses),
        "has_answer_f1_if_it_must_answer": mean(f1, forced),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("squad", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=2)
    flags = parser.parse_args()
    articles = json.loads(flags.squad.read_text())["data"]
    parts = {
        "train": [one for at, one in enumerate(articles) if at % 5 < 4],
        "valid": articles[4::5],
    }
    flags.folder.mkdir(exist_ok=True)
    for name, part in parts.items():
        (flags.folder / f"{name}.json").write_text(json.dumps({"version": "v2.0", "data": part}))

    transformers.set_seed(flags.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL)
    train(model, tokenizer, windows_of(tokenizer, questions_of(parts["train"])), flags.epochs)
    print(json.dumps(score(model, tokenizer, questions_of(parts["valid"]))))


if __name__ == "__main__":
    main()
