"""Runs in Transformers' own environment: a JSON list of requests in, their results out."""

import contextlib
import json
import sys
from pathlib import Path

import torch
import transformers


def ids(model, rows, max_len, **_):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return [tokenizer(*row, truncation=True, max_length=max_len).input_ids for row in rows]


def logits(model, kind, rows, max_len):
    """Of a masked language model, only the first 50 words'."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    net, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        model, output_loading_info=True
    )
    found = {"ids": [], "logits": [], "labels": list(net.config.id2label.values())}
    for row in rows:
        inputs = tokenizer(*row, truncation=True, max_length=max_len, return_tensors="pt")
        with torch.no_grad():
            out = net.eval()(**inputs)
        both = kind == "QuestionAnswering"
        values = torch.stack([out.start_logits, out.end_logits], -1) if both else out.logits
        found["ids"] += inputs.input_ids.tolist()
        found["logits"] += values[..., :50].tolist()
    return found | {key: list(report[f"{key}_keys"]) for key in ("missing", "unexpected")}


def readme(model, rows, max_len, **_):
    """By the program in an exported folder's README."""
    with contextlib.chdir(model):
        exec(Path("README.md").read_text().split("```")[3].removeprefix("python"), names := {})
    names["tokenizer"].model_max_length = max_len
    found = [names["outputs"]([row if row[1:] else row[0]]).logits[0].tolist() for row in rows]
    return {"ids": ids(model, rows, max_len), "logits": found}


def create(model, kind, rows, max_len):
    """Gives a folder that has a config and a tokenizer random weights, as Transformers saves."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(model)
    net = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    for name, param in net.named_parameters():
        param.data.normal_("norm.weight" in name.lower(), 0.3)
    net.save_pretrained(model)
    return logits(model, kind, rows, max_len)


requests = json.load(sys.stdin)
json.dump([globals()[request.pop("do")](**request) for request in requests], sys.stdout)
