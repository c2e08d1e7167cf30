"""Runs in Transformers' own environment: MODEL and rows on standard input, JSON out."""

import json
import sys

import torch
import transformers

name, rows = sys.argv[1], json.load(sys.stdin)
torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
    name, output_loading_info=True
)
batch = tokenizer(*zip(*rows), padding=True, truncation=True, max_length=32, return_tensors="pt")
with torch.no_grad():
    logits = model.eval()(**batch).logits
found = {
    "ids": [ids[mask == 1].tolist() for ids, mask in zip(batch.input_ids, batch.attention_mask)],
    "logits": logits.tolist(),
    "labels": list(model.config.id2label.values()),
    "unmatched": [*report["missing_keys"], *report["unexpected_keys"]],
    # What it drew for itself, so that our model can be given the same head.
    "drawn": {key: model.state_dict()[key].tolist() for key in report["missing_keys"]},
}
json.dump(found, sys.stdout)
