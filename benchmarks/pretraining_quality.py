"""Pre-trains on WikiText-2: BERT-Tiny here and in Transformers by one recipe, and from scratch.

python benchmarks/pretraining_quality.py WIKITEXT_FOLDER PEER_PYTHON
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
MAX_LEN, BATCH, LR, VALID_LINES = 128, 32, 5e-4, 1000
SCRATCH = "--from_scratch --size tiny --vocab_size 4000 --max_len 16 --batch_size 64 --lr 2e-3"


def train_with_transformers(text, output):
    """Its tokenizer, masks, model and schedule. This runs in the peers' environment."""
    import torch
    import transformers

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BERT_TINY, model_max_length=MAX_LEN)
    model = transformers.BertForMaskedLM.from_pretrained(BERT_TINY).train()
    lines = [line.strip() for line in Path(text).read_text("utf-8").splitlines()]
    documents = [part for part in "\n".join(lines).split("\n\n") if part.strip()]
    ids = [token for found in tokenizer(documents, verbose=False).input_ids for token in found[1:]]
    rows = [
        {"input_ids": [tokenizer.cls_token_id, *ids[at : at + MAX_LEN - 2], tokenizer.sep_token_id]}
        for at in range(0, len(ids), MAX_LEN - 2)
    ]
    masker = transformers.DataCollatorForLanguageModeling(tokenizer)
    batches = torch.utils.data.DataLoader(rows, BATCH, shuffle=True, collate_fn=masker)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == axes], "weight_decay": decay}
        for axes, decay in ((1, 0.0), (2, 0.01))
    ]
    optimizer = torch.optim.AdamW(groups, LR, eps=1e-6, fused=True)
    updates = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, updates // 10, updates)
    for batch in batches:
        labels = batch.pop("labels")
        # BertForMaskedLM's loss, without the logits that it ignores.
        logits = model.cls(model.bert(**batch).last_hidden_state[labels >= 0])
        torch.nn.functional.cross_entropy(logits, labels[labels >= 0]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)


def gluon_mp(*arguments):
    command = [sys.executable, "-m", "gluon_mp", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def pretrain(train, valid, folder, flags):
    """The first validation and the last."""
    flags += " --valid_interval 1000000 --reports"
    gluon_mp(
        "pretrain_bert", "--train", train, "--valid", valid, "--save_dir", folder, *flags.split()
    )
    events = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "valid"]


def show(name, metrics):
    print(f"| {name} | {metrics['loss']:.3f} | {metrics['mlm_accuracy']:.1%} |", flush=True)


def main(wikitext, peer):
    """It trains on the validation split, and scores all models on the same masks of the test's."""
    with tempfile.TemporaryDirectory() as name:
        folder, train, valid = Path(name), Path(wikitext, "valid.txt"), Path(name, "valid.txt")
        lines = Path(wikitext, "test.txt").read_bytes().splitlines(keepends=True)
        valid.write_bytes(b"".join(lines[:VALID_LINES]))
        print("| Model | Validation loss | Accuracy |\n|---|---|---|")
        recipe = f"--bert_model {BERT_TINY} --max_len {MAX_LEN} --batch_size {BATCH} --lr {LR}"
        before, after = pretrain(train, valid, folder / "ours", f"{recipe} --epochs 1")
        show("BERT-Tiny as published", before)
        show("Continued by gluon_mp", after)
        subprocess.run([peer, __file__, "peer", train, folder / "theirs"], check=True)
        theirs = gluon_mp("evaluate", "--model", folder / "theirs", "--input", valid)
        show("Continued by Transformers", json.loads(theirs))
        _, new = pretrain(train, valid, folder / "new", f"{SCRATCH} --epochs 7")
        show("From scratch", new)
        show(
            "Word frequency",
            {"loss": new["baseline_loss"], "mlm_accuracy": new["baseline_accuracy"]},
        )


if __name__ == "__main__":
    train_with_transformers(*sys.argv[2:]) if sys.argv[1] == "peer" else main(*sys.argv[1:])
