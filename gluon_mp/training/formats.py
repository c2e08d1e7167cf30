"""The formats of a run folder, and the migrations from those that were released.

A migration uses no model's code, so that it goes on working whatever becomes of the models.
"""

import contextlib
import itertools
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Format, Tensors
from gluon_mp.data.cache import digest, file_digest
from gluon_mp.data.flags import TableFlags
from gluon_mp.training.splits import Splits

_CELL = ("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias")


def _run_2(tensors: Tensors, run: dict[str, Any]) -> tuple[Tensors, Any]:
    """Gives a version 1 model's description the keys that were added since."""
    if run["command"] == "finetune_bert":
        run["model"] |= {
            "head": "classes" if run["model"]["classes"] else "score",
            "new_head": not run["settings"].get("model_parameters"),
            "label_columns": [],
            "positive_label": None,
            "learnt_scale": [0.0, 1.0],
        }
    else:
        run["model"] |= {"languages": None, "checksums": {}}
    return tensors, run


def _run_3(tensors: Tensors, run: dict[str, Any]) -> tuple[Tensors, Any]:
    settings = _settings_3(run["command"], run["settings"])
    if run["command"] in ("train_gnmt", "train_transformer"):
        is_raw = settings["subwords"] > 0 and settings["bleu_tokenizer"] != "none"
        is_short = 0 < settings["src_max_len"] <= 100
        run["model"]["form"] = {"sentences": is_raw and is_short, "pieces": False}
    return tensors, run | {"settings": settings}


def _settings_3(command: str, settings: dict[str, Any]) -> dict[str, Any]:
    """With what a run did before there was a flag for it."""
    before: dict[str, Any] = {"train_weights": []}
    if command in ("train_gnmt", "train_transformer"):
        before |= {"adapts": False, "full_lr_batches": None}
    if command == "train_gnmt":
        before |= {"vocabulary": "separate", "metric": "bleu"}
    if command == "finetune_bert":
        before |= dict.fromkeys(["class_weights", "metric", "positive_label"])
        before["weight_decay"] = 0.01
    # The others validated on copies of training rows too, and a resume must keep their splits.
    before["keeps_texts_apart"] = command in ("finetune_tagger", "finetune_squad")
    return before | settings


def _run_4(tensors: Tensors, run: dict[str, Any]) -> tuple[Tensors, Any]:
    """`files_of_version_3` finds the files, once a run goes on in the folder."""
    if run["command"] == "finetune_bert":
        run["model"]["metric"] = run["settings"]["metric"] and run["settings"]["metric"].lower()
    return tensors, run | {"settings": _settings_4(run["command"], run["settings"]), "files": None}


def _settings_4(command: str, settings: dict[str, Any]) -> dict[str, Any]:
    """With what a run did before there was a flag for it. Checkpoints hold settings too."""
    settings = dict(settings)
    split = {
        "seed": settings["seed"],
        "by_text": settings.pop("keeps_texts_apart"),
        "must_validate": True,
        "keeps_every_source": command == "pretrain_bert",
    }
    before: dict[str, Any] = {"split": split}
    if command in ("finetune_bert", "finetune_tagger", "finetune_squad"):
        before |= {"linear_probe": False, "defaults": {}}
    if command == "finetune_tagger":  # Tags such as PER-B were no entities.
        tags = settings["tag_names"]
        has_suffixes = re.search("[-_]B(,|$)", tags) and not re.search("(^|,)[BI][-_]", tags)
        before["metric"] = "accuracy" if has_suffixes else None
    return before | settings


def files_of_version_3(folder: Path, command: str) -> dict[str, Any]:
    """The record of its files that such a run did not keep. They are known by their names."""
    names = [path.name for path in folder.iterdir()]
    kept = [r"(config|resolved)\.toml|model\.safetensors|metrics\.jsonl|curves\.png"]
    kept += [rf"{command}\.log"]
    if command in ("train_gnmt", "train_transformer"):
        kept += [r"vocab\.(src|tgt)\.\w+|(val|test)_gt\.txt|epoch\d+_(valid|test)_out\.txt"]
        derived = [r"best_(valid|test)_out\.txt", r"valid_best\.params"]
    else:
        kept += [r"tokenizer\.json"]
        derived = {
            "finetune_bert": [r"(valid_predictions|test_predictions|valid_classes)\.tsv"],
            "finetune_tagger": [r"(valid|test)_predictions\.conll|valid_classes\.tsv"],
            "finetune_squad": [r"(test_)?predictions\.json|valid_predictions\.tsv"],
        }.get(command, [])
    if command == "finetune_bert":
        derived += [r"confusion\.png"]
        for task in re.findall(r"^log_([\w-]+)\.txt$", "\n".join(names), re.MULTILINE):
            kept += [rf"log_{task}\.txt|gluonnlp\.vocab|model_bert_{task}_\d+\.params"]
            derived += [rf"{task}(-mm?)?\.tsv"]

    def found(patterns: list[str]) -> list[str]:
        return [name for name in names if re.fullmatch("|".join(patterns), name)]

    return {"files": dict.fromkeys(found(kept + derived)), "derived": found(derived)}


RUN = Format("run", [_run_2, _run_3, _run_4])


def model_format(run: dict[str, Any]) -> Format:
    """`run` is the folder's run.json, which says how the tensors are to be read."""
    return Format("model", [lambda tensors, best: (_paper_shapes(tensors, run), best)])


def progress_format(run: dict[str, Any]) -> Format:
    """What the commands keep in a checkpoint: its `extra`, and their models' tensors."""

    def to_2(tensors: Tensors, extra: dict[str, Any]) -> tuple[Tensors, Any]:
        # An optimizer's state has its weight's layout, so each slot is rearranged alike.
        slots: dict[tuple[str, str], Tensors] = defaultdict(dict)
        for key, values in tensors.items():
            kind, name, *slot = key.split("/")
            slots[f"{kind}/", "".join(f"/{number}" for number in slot)][name] = values
        extra["state"]["sums"]["terms"] = {}
        extra["state"] |= {"validations": [], "averaged": []}
        return {
            before + name + after: values
            for (before, after), group in slots.items()
            for name, values in _paper_shapes(group, run).items()
        }, extra

    def to_3(tensors: Tensors, extra: dict[str, Any]) -> tuple[Tensors, Any]:
        settings = extra["settings"] = _settings_3(run["command"], extra["settings"])
        digests = settings["data"]  # They are now of a list of files.
        for part in ("train",) if run["command"] == "finetune_bert" else ("train", "valid"):
            digests[part] = digest([digests[part]])
        for name in ("subwords", "min_freq", "vocabulary") if "model_parameters" in digests else ():
            del settings[name]  # They were the flags', and not those of the starting model.
        extra["may_lack_layout"] = run["command"] in ("train_gnmt", "train_transformer")
        return tensors, extra

    def to_4(tensors: Tensors, extra: dict[str, Any]) -> tuple[Tensors, Any]:
        extra["settings"] = _settings_4(run["command"], extra["settings"])
        extra["settings"]["data"].pop("model_parameters", None)  # A resume no longer reads it.
        return tensors, extra

    return Format("progress", [to_2, to_3, to_4])


def upgrade_digest(extra: dict[str, Any], splits: Splits) -> None:
    """The part of `to_3` that needs the data: a table's digest lacked a layout that no flag gave.

    Where the reader now asks, version 2 guessed as the first of these flags that is not refused.
    """
    digests, text = extra["settings"]["data"], splits.train[0]
    if not extra.get("may_lack_layout") or len(splits.train) > 1:
        return
    key = [file_digest(*text.paths), text.languages, text.encoding, sorted(text.without)]
    if digests["train"] != digest([digest(key)]):
        return
    named = [(None, pair) for pair in (",".join(text.languages), "source,target", "src,tgt")]
    guesses: list[Any] = [(None, None), ("yes", None), *named, ("no", None), ("no", "0,1")]
    for header, columns in guesses:
        guessed = replace(text, flags=TableFlags(header, text_columns=columns))
        with contextlib.suppress(UserError):
            if all(then == now for then, now in itertools.zip_longest(guessed, text)):
                digests["train"] = splits.digests["train"]
            return


def upgrade_progress(
    source: object, run: dict[str, Any], tensors: Tensors, extra: dict[str, Any]
) -> tuple[Tensors, Any]:
    stamp = {"format": "progress", "version": 1} | extra  # Version 1 had none.
    return progress_format(run).upgrade(source, stamp, tensors, extra)


def _paper_shapes(old: Tensors, run: dict[str, Any]) -> Tensors:
    """Version 1 stored tensors as MXNet's CPU kernels liked them."""
    if run["command"] == "train_gnmt":
        return _gnmt(old, run["model"]["architecture"])
    return _bert(old, run["model"]["config"]["num_attention_heads"])


def _bert(old: Tensors, heads: int) -> Tensors:
    renamed = {
        "embedding_norm": "norm",
        "mix": "attention.mix",
        "mix_norm": "attention_norm",
        "expand": "feed_forward.expand",
        "contract": "feed_forward.contract",
        "contract_norm": "feed_forward_norm",
    }
    new = {}
    for name, values in old.items():
        if not name.startswith(("pooler.", "head.")):
            name = "encoder." + re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), name)
        if ".qkv." not in name:
            new[name] = values
            continue
        by_head = values.reshape(heads, 3, -1)
        for index, part in enumerate(("query", "key", "value")):
            whole = by_head[:, index].reshape(-1, *values.shape[1:])
            new[name.replace("qkv", f"attention.{part}")] = whole
    return new


def _gnmt(old: Tensors, shape: dict[str, Any]) -> Tensors:
    units, both_ways = shape["units"], shape["bidirectional_layers"]
    from_attention, recurrent = np.hsplit(old["attention.weight"], 2)
    first = [np.hstack([old["word_weight"], from_attention]), recurrent, *old["word_biases"]]
    cells = {"decoder.0": first}
    for layer in range(shape["layers"]):
        inputs = 2 * units if 0 < layer <= both_ways else units
        # The encoder's input weights had one more column, which marked padding.
        found = _cells(old[f"encoder.{layer}.weight"], inputs + 1, units)
        for stack, (i2h, *rest) in zip(("encoder", "backward"), found):
            cells[f"{stack}.{layer}"] = [i2h[:, :-1], *rest]
        if layer:
            flat = old[f"decoder.{layer - 1}.weight"]
            (cells[f"decoder.{layer}"],) = _cells(flat, 2 * units, units)
    return {
        **{name: old[name] for name in ("source_embedding.weight", "target_embedding.weight")},
        **{f"{at}.{part}": v for at, cell in cells.items() for part, v in zip(_CELL, cell)},
        "query.weight": old["query_weight"],
        "output.weight": old["output.weight"][:, :-1],
        "output.bias": old["output.weight"][:, -1],
    }


def _cells(flat: np.ndarray, inputs: int, units: int) -> list[list[np.ndarray]]:
    """The RNN operator's order: each direction's two matrices, and then each one's two biases."""
    gates = 4 * units
    directions = len(flat) // (gates * (inputs + units + 2))
    matrices, biases = np.split(flat, [directions * gates * (inputs + units)])
    return [
        [*(part.reshape(gates, -1) for part in np.split(both, [gates * inputs])), *pair]
        for both, pair in zip(matrices.reshape(directions, -1), biases.reshape(directions, 2, -1))
    ]
